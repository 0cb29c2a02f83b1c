load("//build_defs:rules.bzl", "frit_py_binary", "frit_py_test")

_SURVEY = [
    "exclusions.py",
    "judge.py",
    "routes.py",
    "samples.py",
    "survey.py",
    "//python",
]

frit_py_test(
    name = "opinfo_test",
    timeout = "long",
    srcs = ["opinfo_test.py"],
    data = _SURVEY + ["calls.py"],
)

# It takes hours, so only .ci/extended runs it.
frit_py_test(
    name = "database_test",
    timeout = "eternal",
    srcs = ["database_test.py"],
    data = _SURVEY,
    shard_count = 16,
    tags = ["manual"],
)

frit_py_binary(
    name = "coverage",
    data = _SURVEY + ["coverage.py"],
    module = "tests.opinfo.coverage",
)

frit_py_binary(
    name = "survey",
    data = _SURVEY,
    module = "tests.opinfo.survey",
)

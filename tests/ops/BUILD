load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "ops_test",
    timeout = "long",
    srcs = ["ops_test.py"],
    data = glob(["*_cases.py"]) + [
        "inputs.py",
        "ops_page.py",
        "//benchmarks:ops/cases.py",
        "//docs:aten-ops.md",
        "//tests:harness",
    ],
)

filegroup(
    name = "cases",
    srcs = glob(["*.py"]) + ["//benchmarks:ops/cases.py"],
    visibility = ["//tests:__subpackages__"],
)

load("//build_defs:rules.bzl", "frit_py_test")

# These are slow or download models, so only .ci/extended runs them.

frit_py_test(
    name = "sweep_test",
    timeout = "eternal",
    srcs = ["sweep_test.py"],
    data = [
        "architectures.py",
        "shapes.py",
        "//python",
        "//tests:harness",
    ],
    tags = ["manual"],
)

frit_py_test(
    name = "pretrained_test",
    timeout = "long",
    srcs = ["pretrained_test.py"],
    data = [
        "//examples:pretrained/compare.py",
        "//examples/generate:generate.py",
        "//python",
        "//tests/check:frit_planted",
    ],
    tags = ["manual"],
)

load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "training_test",
    timeout = "long",
    srcs = ["training_test.py"],
    data = ["//tests:harness"],
)

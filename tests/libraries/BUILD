load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "libraries_test",
    srcs = ["libraries_test.py"],
    data = ["//tests:harness"],
)

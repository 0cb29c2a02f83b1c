load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "stored_test",
    srcs = ["stored_test.py"],
    data = [
        "//tests:harness",
        "//tests/releases/v0_1:stored",
    ],
)

load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "processes_test",
    timeout = "long",
    srcs = [
        "changed_files_test.py",
        "fork_test.py",
        "formats_test.py",
        "outputs_test.py",
        "signals_test.py",
    ],
    data = [
        "conftest.py",
        "models.py",
        "//python",
        "//tests:harness",
    ],
)

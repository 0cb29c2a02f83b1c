load("//build_defs:rules.bzl", "frit_py_test")

exports_files([
    "architectures_test.py",
    "stored/version1.fritx",
])

frit_py_test(
    name = "models_test",
    timeout = "long",
    srcs = glob(["*_test.py"]),
    data = [
        "conftest.py",
        "//docs:importing.md",
        "//examples:deploy",
        "//examples/embedding:embed",
        "//tests:harness",
    ] + glob(["stored/*"]),
)

load("//build_defs:rules.bzl", "frit_py_binary")

exports_files(["generate.py"])

frit_py_binary(
    name = "generate",
    data = [
        "generate.py",
        "//python",
    ],
    module = "examples.generate.generate",
)

load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "onnx_test",
    timeout = "long",
    srcs = [
        "conformance_test.py",
        "models_test.py",
    ],
    data = [
        "refused.txt",
        "//docs:onnx.md",
        "//python",
    ],
)

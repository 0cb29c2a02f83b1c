load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "conformance_test",
    timeout = "long",
    srcs = ["conformance_test.py"],
    data = [
        "refused.txt",
        "//docs:onnx.md",
        "//python",
    ],
)

frit_py_test(
    name = "opsets_test",
    timeout = "long",
    srcs = [
        "corrections_test.py",
        "opsets_test.py",
    ],
    data = [
        "generators.py",
        "//python",
    ],
)

frit_py_test(
    name = "models_test",
    srcs = [
        "data_shapes_test.py",
        "models_test.py",
        "shapes_test.py",
    ],
    data = [
        "support.py",
        "//python",
    ],
)

frit_py_test(
    name = "quantized_test",
    srcs = ["quantized_test.py"],
    data = [
        "support.py",
        "//python",
    ],
)

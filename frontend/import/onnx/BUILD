load("//build_defs:rules.bzl", "frit_cc_library")

# Registers the importer for .onnx files. tests/onnx holds it to ONNX's own cases.
frit_cc_library(
    name = "onnx",
    srcs = [
        "importer.cc",
        "inputs.cc",
        "schemas.cc",
        "scope.cc",
        "tensors.cc",
        "trained_weights.cc",
    ],
    hdrs = [
        "inputs.h",
        "schemas.h",
        "scope.h",
        "tensors.h",
        "trained_weights.h",
    ],
    copts = ["-O1"],
    visibility = ["//visibility:public"],
    deps = [
        ":ops",
        "//frontend/import:guesses",
        "//ir/io:reading",
        "//ir/sizes:parse",
        "@onnx",
    ],
    alwayslink = True,
)

# ONNX's ops in terms of Frit's. They see nodes, and none of the ONNX library.
frit_cc_library(
    name = "ops",
    srcs = [
        "known_sizes.cc",
        "known_values.cc",
        "node.cc",
        "size_numbers.cc",
    ] + glob(["ops/*.cc"]),
    hdrs = [
        "known_sizes.h",
        "known_values.h",
        "node.h",
        "size_numbers.h",
    ],
    copts = ["-O1"],
    deps = [
        "//frontend/attention",
        "//frontend/host_ops",
        "//frontend/import:load",
        "//frontend/ops",
        "//frontend/quantized",
    ],
    alwayslink = True,
)

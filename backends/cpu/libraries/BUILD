load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Chooses between oneDNN and Frit"s own kernels for each matmul, convolution and attention.
frit_cc_library(
    name = "apis",
    srcs = [
        "apis.cc",
        "pipeline.cc",
    ],
    hdrs = [
        "apis.h",
        "pipeline.h",
    ],
    deps = [
        "//backends/cpu/onednn",
        "//backends/cpu/packed",
        "//backends/gemm:ops",
        "//hlir:backend",
    ],
    alwayslink = True,
)

# With the passes that lead to those calls.
frit_cc_library(
    name = "libraries",
    srcs = [
        "tile_weights_pass.cc",
        "winograd_pass.cc",
    ],
    deps = [
        ":apis",
        "//backends/gemm",
        "//passes:pass",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "libraries_test",
    size = "small",
    srcs = ["libraries_test.cc"],
    deps = [
        ":libraries",
        "//backends/cpu/onednn",
        "//backends/cpu/packed",
        "//backends/cpu/packed:wide_avx2",
        "//frontend/ops",
        "//ir/reference:compare",
        "//passes/testing",
    ],
)

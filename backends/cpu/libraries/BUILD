load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Chooses between oneDNN and Frit's own kernels for each matmul, convolution and attention.
frit_cc_library(
    name = "apis",
    srcs = [
        "binders.cc",
        "choosers.cc",
        "collectives.cc",
        "convolution_cost.cc",
        "host_ops.cc",
        "pipeline.cc",
        "routine_calls.cc",
    ],
    hdrs = [
        "apis.h",
        "convolution_cost.h",
        "pipeline.h",
    ],
    deps = [
        "//backends:collective_calls",
        "//backends/cpu:constant_weights",
        "//backends/cpu/onednn",
        "//backends/cpu/packed",
        "//backends/cpu/routines",
        "//backends/gemm:ops",
        "//frontend/host_ops",
        "//frontend/quantized",
        "//hlir:backend",
    ],
    alwayslink = True,
)

# With the passes that lead to those calls.
frit_cc_library(
    name = "libraries",
    srcs = [
        "attention_gradient_pass.cc",
        "depthwise_gradient_pass.cc",
        "half_products_pass.cc",
        "scatter_pass.cc",
        "separable_pass.cc",
        "tile_weights_pass.cc",
        "winograd_pass.cc",
        "zero_rows_pass.cc",
    ],
    deps = [
        ":apis",
        "//backends/gemm",
        "//passes:pass",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "test_case",
    testonly = True,
    srcs = ["test_case.cc"],
    hdrs = ["test_case.h"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":libraries",
        "//backends/cpu/packed",
        "//backends/cpu/packed/simd:wide_avx2",
        "//frontend/ops",
        "//ir/reference:compare",
        "//passes/testing",
    ],
)

frit_cc_test(
    name = "libraries_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [":test_case"],
)

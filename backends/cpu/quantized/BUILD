load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "routines_header",
    hdrs = ["routines.h"],
    deps = [
        "//backends/cpu/packed:routines_header",
        "//frontend/quantized",
    ],
)

# The kernels for quantised weights, and the ops that they compute.
frit_cc_library(
    name = "apis",
    srcs = [
        "apis.cc",
        "grouped_embedding.cc",
        "grouped_linear.cc",
        "integer_depthwise.cc",
        "integer_layer.cc",
        "integer_operands.cc",
        "ops.cc",
        "routines.cc",
        "strips.cc",
    ],
    hdrs = [
        "integer_depthwise.h",
        "integer_operands.h",
        "kernels.h",
        "ops.h",
        "strips.h",
    ],
    implementation_deps = [
        "//ir/process",
        "//runtime:architecture",
    ],
    deps = [
        ":routines_header",
        "//backends/cpu/packed",
        "//backends/cpu/quantized/simd:avx2",
        "//backends/cpu/quantized/simd:avx512_vnni",
        "//backends/cpu/quantized/simd:avx_vnni",
    ],
    alwayslink = True,
)

# With the passes that lead to those calls.
frit_cc_library(
    name = "quantized",
    srcs = [
        "grouped_pass.cc",
        "integer_pass.cc",
    ],
    deps = [
        ":apis",
        "//backends/gemm",
        "//passes/quantization",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "quantized_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":quantized",
        "//backends/cpu/libraries:test_case",
        "//backends/cpu/quantized/simd:emulated_avx512_vnni",
        "//backends/cpu/quantized/simd:emulated_avx_vnni",
        "//runtime:architecture",
    ],
)

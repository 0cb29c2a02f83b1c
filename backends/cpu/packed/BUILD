load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "routines_header",
    hdrs = ["routines.h"],
    deps = ["//backends/gemm:ops"],
)

# Frit's own kernels over packed weights, for what oneDNN lacks or runs well below the peak.
frit_cc_library(
    name = "packed",
    srcs = [
        "attention.cc",
        "attention_gradient.cc",
        "attention_layout.cc",
        "convolution.cc",
        "depthwise.cc",
        "experts.cc",
        "few_queries.cc",
        "gemm.cc",
        "pack_panel.cc",
        "product.cc",
        "routines.cc",
        "row_list.cc",
        "separable.cc",
        "separable_op.cc",
        "tapwise.cc",
        "weight_panels.cc",
        "winograd.cc",
    ],
    hdrs = [
        "attention.h",
        "attention_layout.h",
        "convolution.h",
        "countdowns.h",
        "depthwise.h",
        "experts.h",
        "few_queries.h",
        "gemm.h",
        "pack_panel.h",
        "partition.h",
        "product.h",
        "row_list.h",
        "separable.h",
        "separable_op.h",
        "tapwise.h",
        "weight_panels.h",
        "winograd.h",
    ],
    implementation_deps = ["//ir/process"],
    deps = [
        ":routines_header",
        "//backends/cpu:constant_weights",
        "//backends/cpu:isa",
        "//backends/cpu/packed/simd:avx2",
        "//backends/cpu/packed/simd:avx512",
        "//backends/gemm:ops",
        "//frontend/host_ops",
        "//hlir:backend",
        "//runtime",
    ],
)

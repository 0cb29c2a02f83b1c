load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "cpu",
    visibility = ["//visibility:public"],
    deps = [
        ":backend",
        "//backends/cpu/codegen:register",
        "//backends/cpu/libraries",
        "//backends/cpu/quantized",
    ],
)

# Runs .fritx files for the CPU, without LLVM and the passes. As released, it brings the loader too.
frit_cc_library(
    name = "runtime",
    tags = ["released_label"],
    visibility = ["//visibility:public"],
    deps = [
        ":backend",
        "//compiler:compiled_file",
    ],
)

frit_cc_library(
    name = "backend",
    srcs = ["cpu_backend.cc"],
    implementation_deps = [
        "//backends:in_parallel",
        "//frontend/host_ops",
        "//hlir:for_each_shape",
    ],
    deps = [
        ":isa",
        "//backends/cpu/generated",
        "//backends/cpu/libraries:apis",
        "//backends/cpu/quantized:apis",
        "//backends/cpu/routines",
        "//hlir:backend",
        "//hlir/kernel",
        "//hlir/kernel:analyses",
        "//ir/io",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "isa",
    srcs = ["isa.cc"],
    hdrs = ["isa.h"],
    implementation_deps = ["//runtime:kernel"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "constant_weights",
    srcs = ["constant_weights.cc"],
    hdrs = ["constant_weights.h"],
    implementation_deps = ["//runtime"],
    deps = ["//hlir:backend"],
)

frit_cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cpu",
        "//backends/cpu/codegen",
        "//backends/testing:generic_cases",
        "//backends/testing:kernel_cases",
        "//compiler",
        "//ir/text",
        "//passes",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "cpu",
    srcs = [
        "cpu_backend.cc",
        "routines.cc",
    ],
    hdrs = ["routines.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/cpu/codegen",
        "//backends/cpu/onednn",
        "//hlir:backend",
        "//hlir/kernel",
        "//hlir/kernel:overwriting",
        "//ir/io",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "isa",
    srcs = ["isa.cc"],
    hdrs = ["isa.h"],
    deps = ["//ir:tensor"],
)

frit_cc_library(
    name = "generated_kernel",
    srcs = ["generated_kernel.cc"],
    hdrs = ["generated_kernel.h"],
    deps = [
        "//ir",
        "//runtime:overwriting_kernel",
    ],
)

frit_cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cpu",
        "//backends:compile",
        "//backends/cpu/codegen",
        "//backends/testing:kernel_cases",
        "//ir/text",
        "//passes",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cuda:__subpackages__"])

frit_cc_library(
    name = "cuda",
    srcs = ["written_out_call.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":backend",
        "//backends/cuda/libraries",
        "//backends/cuda/passes",
        "//hlir:kernel_cache",
        "//passes",
    ],
    alwayslink = True,
)

# Runs .fritx files for a GPU, without the passes. As released, it brings the loader too.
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
    srcs = ["cuda_backend.cc"],
    deps = [
        ":generated_kernel",
        "//backends/cuda/codegen",
        "//backends/cuda/driver",
        "//backends/cuda/libraries:apis",
        "//frontend/host_ops",
        "//frontend/quantized",
        "//hlir:backend",
        "//hlir:builtin_apis",
        "//hlir:state_updates",
        "//hlir/kernel",
        "//hlir/kernel:analyses",
        "//ir/io",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "generated_kernel",
    srcs = [
        "function.cc",
        "generated_kernel.cc",
    ],
    hdrs = [
        "function.h",
        "generated_kernel.h",
    ],
    deps = [
        "//backends/cuda/codegen",
        "//backends/cuda/driver",
        "//hlir:backend",
    ],
)

frit_cc_library(
    name = "test_programs",
    testonly = True,
    srcs = ["test_programs.cc"],
    hdrs = ["test_programs.h"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":cuda",
        "//backends/testing:kernel_cases",
        "//compiler",
    ],
)

# //tests/cuda runs these on the emulation and on a GPU.
frit_cc_library(
    name = "kernels_test_cases",
    testonly = True,
    srcs = ["kernels_test.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        ":generated_kernel",
        ":test_programs",
        "//backends/testing:generic_cases",
        "//ir/text",
        "@com_google_googletest//:gtest",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "cubin_test",
    srcs = ["cubin_test.cc"],
    deps = [":test_programs"],
)

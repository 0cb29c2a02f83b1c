load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cuda:__subpackages__"])

# Linking this replaces cuBLASLt, cuDNN, NCCL and the driver.
frit_cc_library(
    name = "doubles",
    testonly = True,
    srcs = [
        "cublas_double.cc",
        "cudnn_double.cc",
        "cudnn_ops.cc",
        "nccl_double.cc",
    ],
    hdrs = [
        "cudnn_ops.h",
        "doubles.h",
    ],
    copts = ["-O1"],
    visibility = [
        "//backends/cuda:__subpackages__",
        "//tests/cuda:__subpackages__",
    ],
    deps = [
        "//backends/cuda/driver:host_driver",
        "//backends/cuda/libraries",
        "//runtime:process_group",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "cases",
    testonly = True,
    srcs = ["libraries_test.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//backends/cuda/libraries",
        "//compiler",
        "//hlir:builtin_apis",
        "//ir/reference:compare",
        "//ir/text",
        "@com_google_googletest//:gtest",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "libraries_test",
    size = "small",
    srcs = ["nccl_test.cc"],
    deps = [
        ":cases",
        ":doubles",
    ],
)

frit_cc_test(
    name = "libraries_gpu_test",
    tags = ["requires-gpu"],
    deps = [
        ":cases",
        "//backends/cuda/driver:requires_gpu",
    ],
)

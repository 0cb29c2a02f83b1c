load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cuda:__subpackages__"])

frit_cc_library(
    name = "driver",
    srcs = [
        "arch.cc",
        "device.cc",
        "driver.cc",
        "installation.cc",
        "library.cc",
        "nvrtc.cc",
    ],
    hdrs = [
        "arch.h",
        "device.h",
        "driver.h",
        "installation.h",
        "library.h",
        "nvrtc.h",
    ],
    visibility = [
        "//backends/cuda:__subpackages__",
        "//tests/cuda:__pkg__",
    ],
    deps = [
        "//ir",
        "//runtime:kernel",
        "@cuda//:headers",
    ],
)

frit_cc_library(
    name = "host_driver",
    testonly = True,
    srcs = ["host_driver.cc"],
    hdrs = ["host_driver.h"],
    visibility = ["//:from_backends"],
    deps = [":driver"],
    alwayslink = True,
)

# Skips every test of a binary on a machine without a GPU, or fails it if FRIT_REQUIRE_GPU is 1.
frit_cc_library(
    name = "requires_gpu",
    testonly = True,
    srcs = ["requires_gpu.cc"],
    visibility = ["//:from_backends"],
    deps = [
        ":driver",
        "@com_google_googletest//:gtest",
    ],
    alwayslink = True,
)

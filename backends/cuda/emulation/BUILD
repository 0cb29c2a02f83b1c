load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(
    default_testonly = True,
    default_visibility = [
        "//backends/cuda:__subpackages__",
        "//tests/cuda:__subpackages__",
    ],
)

# Linking this makes the cuda target run its generated sources on the host.
frit_cc_library(
    name = "emulation",
    srcs = [
        "doubles.cc",
        "host_module.cc",
        "threads.cc",
    ],
    hdrs = [
        "host_module.h",
        "threads.h",
    ],
    deps = [
        "//backends/cuda/codegen",
        "//backends/cuda/driver:host_driver",
        "//backends/cuda/libraries/testing:doubles",
        "//ir/io",
        "@boost_context",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "emulation_test",
    size = "small",
    srcs = ["emulation_test.cc"],
    deps = [
        ":emulation",
        "//backends/testing:kernel_cases",
    ],
)

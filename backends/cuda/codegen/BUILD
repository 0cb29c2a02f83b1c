load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cuda:__subpackages__"])

# Writes CUDA C++, and needs no toolkit.
frit_cc_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # NVRTC takes far longer than this code does.
    copts = ["-O1"],
    deps = [
        "//hlir:backend",
        "//hlir/kernel",
        "//hlir/kernel:analyses",
        "//runtime:kernel",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cuda:__subpackages__"])

# The cuda target's external APIs.
frit_cc_library(
    name = "apis",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_passes.cc"],
    ),
    hdrs = glob(["*.h"]),
    # It only describes calls, so more optimisation would only slow the build.
    copts = ["-O1"],
    visibility = [
        "//backends/cuda:__subpackages__",
        "//tests/cuda:__subpackages__",
    ],
    deps = [
        "//backends:collective_calls",
        "//backends/cuda/driver",
        "//backends/gemm:ops",
        "//hlir:backend",
        "//hlir:kernel_cache",
    ],
    alwayslink = True,
)

# With the passes that lead to them.
frit_cc_library(
    name = "libraries",
    srcs = glob(["*_passes.cc"]),
    copts = ["-O1"],
    deps = [
        ":apis",
        "//backends/gemm",
        "//passes:pass",
    ],
    alwayslink = True,
)

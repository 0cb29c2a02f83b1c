load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cuda:__subpackages__"])

# The cuda target's external APIs, and the passes that lead to them.
frit_cc_library(
    name = "libraries",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # It only describes calls, so more optimisation would only slow the build.
    copts = ["-O1"],
    deps = [
        "//backends/cuda/driver",
        "//backends/gemm",
        "//hlir:backend",
        "//passes:pass",
    ],
    alwayslink = True,
)

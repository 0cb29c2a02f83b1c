load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Kernels that call oneDNN.
frit_cc_library(
    name = "onednn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//backends/cpu:constant_weights",
        "//backends/gemm:ops",
        "//hlir:backend",
        "@onednn",
    ],
)

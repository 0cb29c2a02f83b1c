load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cuda:__subpackages__"])

# The passes that save a GPU's memory traffic.
frit_cc_library(
    name = "passes",
    srcs = [
        "one_hot.cc",
        "rematerialize.cc",
        "widen_in_kernel.cc",
    ],
    copts = ["-O1"],
    deps = [
        "//backends/gemm",
        "//hlir:backend",
        "//passes",
    ],
    alwayslink = True,
)

load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Precompiled kernels for the primitives that have no kernel form.
frit_cc_library(
    name = "routines",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    vectorizes = True,
    deps = [
        "//frontend/host_ops",
        "//hlir:backend",
    ],
)

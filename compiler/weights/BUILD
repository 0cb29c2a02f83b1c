load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_compiler"])

# Holds each weight once, in the form that kernels read.
frit_cc_library(
    name = "weights",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//compiler/plan",
        "//hlir:backend",
    ],
)

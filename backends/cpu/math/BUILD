load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Formulas that generated kernels and precompiled ones share.
frit_cc_library(
    name = "math",
    hdrs = ["exp_and_erf.h"],
)

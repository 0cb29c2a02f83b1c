load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_ir"])

# The SSA core and the op table, with the primitives and their reference evaluation.
frit_cc_library(
    name = "ir",
    visibility = ["//visibility:public"],
    deps = [
        "//ir/core",
        "//ir/core:specialize",
        "//ir/core:verifier",
        "//ir/primitives",
        "//ir/reference:evaluate",
    ],
)

# What every folder needs.
frit_cc_library(
    name = "base",
    srcs = ["error.cc"],
    hdrs = [
        "error.h",
        "target.h",
    ],
)

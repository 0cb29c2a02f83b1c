load("//build_defs:rules.bzl", "frit_cc_library")

frit_cc_library(
    name = "interpreter",
    srcs = ["interpreter.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//backends:reference_kernel",
        "//hlir:for_each_shape",
    ],
    alwayslink = True,
)

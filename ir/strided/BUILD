load("//build_defs:rules.bzl", "frit_cc_library")

frit_cc_library(
    name = "strided",
    srcs = ["view.cc"],
    hdrs = ["view.h"],
    visibility = ["//:from_ir"],
    deps = ["//ir"],
)

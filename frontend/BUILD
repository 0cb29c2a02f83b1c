load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_frontend"])

frit_cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = ["//ir"],
)

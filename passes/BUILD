load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_passes"])

frit_cc_library(
    name = "pass",
    srcs = ["pass.cc"],
    hdrs = ["pass.h"],
    deps = ["//ir"],
)

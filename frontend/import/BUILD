load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_frontend"])

frit_cc_library(
    name = "load",
    srcs = ["load.cc"],
    hdrs = ["load.h"],
    deps = [
        "//frontend:program",
        "//ir",
        "//ir/io",
    ],
)

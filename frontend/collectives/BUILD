load("//build_defs:rules.bzl", "frit_cc_library")

frit_cc_library(
    name = "collectives",
    srcs = ["collectives.cc"],
    hdrs = ["collectives.h"],
    visibility = ["//:from_frontend"],
    deps = [
        "//ir",
        "//runtime:process_group",
    ],
    alwayslink = True,
)

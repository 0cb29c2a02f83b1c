load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_frontend"])

frit_cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = ["//ir"],
)

frit_cc_library(
    name = "autocast",
    hdrs = ["autocast.h"],
    deps = ["//ir"],
)

frit_cc_library(
    name = "barrier",
    srcs = ["barrier.cc"],
    hdrs = ["barrier.h"],
    deps = ["//ir"],
    alwayslink = True,
)

frit_cc_library(
    name = "builder",
    srcs = ["builder.cc"],
    hdrs = ["builder.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":program",
        "//frontend/ops",
    ],
)

frit_cc_test(
    name = "builder_test",
    size = "small",
    srcs = ["builder_test.cc"],
    deps = [":builder"],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# The ops on quantised numbers. //frontend/ops links this.
frit_cc_library(
    name = "quantized",
    srcs = ["ops.cc"],
    hdrs = [
        "blocks.h",
        "ops.h",
    ],
    copts = ["-O1"],
    visibility = ["//:from_frontend"],
    deps = ["//ir"],
    alwayslink = True,
)

frit_cc_test(
    name = "ops_test",
    size = "small",
    srcs = ["ops_test.cc"],
    deps = [
        ":quantized",
        "//ir/reference:evaluate",
        "//ir/text",
    ],
)

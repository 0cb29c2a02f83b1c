load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

frit_cc_library(
    name = "dropout",
    hdrs = ["dropout.h"],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "attention",
    srcs = [
        "attention.cc",
        "written_out.cc",
    ],
    hdrs = [
        "attention.h",
        "written_out.h",
    ],
    copts = ["-O1"],
    visibility = ["//:from_frontend"],
    deps = [
        ":dropout",
        "//ir",
        "//ir/strided",
    ],
)

# The decompositions use the `softmax` of //frontend/ops, which links this.
frit_cc_library(
    name = "ops",
    srcs = ["ops.cc"],
    copts = ["-O1"],
    visibility = ["//frontend/ops:__pkg__"],
    deps = [":attention"],
    alwayslink = True,
)

frit_cc_test(
    name = "attention_test",
    size = "small",
    srcs = ["attention_test.cc"],
    deps = [
        ":attention",
        "//frontend/ops",
        "//ir/reference:compare",
        "//ir/text",
    ],
)

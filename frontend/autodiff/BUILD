load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

frit_cc_library(
    name = "autodiff",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = [
        "autodiff.h",
        "rules.h",
    ],
    copts = ["-O1"],
    implementation_deps = [
        ":private_headers",
        "//frontend/attention",
        "//frontend/host_ops",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//frontend/ops",
        "//ir/core:rewriter",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "private_headers",
    hdrs = [
        "loop_rule.h",
        "partial_rules.h",
        "scan_rule.h",
    ],
    deps = ["//ir"],
)

frit_cc_test(
    name = "autodiff_test",
    size = "small",
    srcs = ["autodiff_test.cc"],
    deps = [
        ":autodiff",
        "//ir/reference:compare",
        "//ir/text",
    ],
)

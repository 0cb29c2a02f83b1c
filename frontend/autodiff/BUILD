load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

frit_cc_library(
    name = "autodiff",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//visibility:public"],
    deps = [
        "//frontend/ops",
        "//ir:rewriter",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "autodiff_test",
    size = "small",
    srcs = ["autodiff_test.cc"],
    deps = [
        ":autodiff",
        "//ir:compare",
        "//ir/text",
    ],
)

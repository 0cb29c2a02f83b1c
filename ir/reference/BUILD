load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "evaluate",
    srcs = ["evaluate.cc"],
    hdrs = ["evaluate.h"],
    implementation_deps = [
        "//ir/core:specialize",
        "//ir/process",
    ],
    deps = ["//ir/core"],
)

frit_cc_library(
    name = "compare",
    srcs = [
        "compare.cc",
        "seeded_inputs.cc",
    ],
    hdrs = ["compare.h"],
    deps = ["//ir"],
)

frit_cc_test(
    name = "compare_test",
    size = "small",
    srcs = ["compare_test.cc"],
    deps = [":compare"],
)

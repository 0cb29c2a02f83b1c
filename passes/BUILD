load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_passes"])

# What a pass is written with.
frit_cc_library(
    name = "pass",
    srcs = [
        "constants.cc",
        "merge_equal_ops.cc",
        "pass.cc",
        "support.cc",
    ],
    hdrs = [
        "constants.h",
        "pass.h",
        "sizes.h",
        "support.h",
    ],
    implementation_deps = ["//frontend/attention"],
    visibility = ["//visibility:public"],
    deps = [
        "//hlir:backend",
        "//ir",
        "//ir/core:rewriter",
    ],
)

frit_cc_library(
    name = "manager",
    srcs = [
        "hooks.cc",
        "manager.cc",
    ],
    hdrs = ["manager.h"],
    implementation_deps = ["//ir/process"],
    deps = [
        ":pass",
        "//ir/io",
        "//ir/text",
    ],
)

# Optimize, the default pipelines, and every built-in pass.
frit_cc_library(
    name = "passes",
    srcs = [
        "optimize.cc",
        "pipelines.cc",
    ] + glob(
        [
            "graph/*.cc",
            "program/*.cc",
        ],
        exclude = ["**/*_test.cc"],
    ),
    hdrs = [
        "optimize.h",
        "sizes.h",
    ] + glob([
        "graph/*.h",
        "program/*.h",
    ]),
    implementation_deps = [
        "//frontend:autocast",
        "//frontend/attention",
        "//frontend/collectives",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":manager",
        ":pass",
        "//frontend:program",
        "//hlir:backend",
        "//hlir:builtin_apis",
        "//hlir:graph",
        "//hlir/kernel:analyses",
        "//ir/reference:compare",
        "//ir/strided",
        "//ir/text",
        "//passes/quantization",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "flags",
    srcs = ["flags.cc"],
    hdrs = ["flags.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":passes",
        "@com_github_gflags_gflags//:gflags",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "passes_test",
    size = "small",
    srcs = glob(["**/*_test.cc"]),
    deps = [
        ":flags",
        ":passes",
        "//frontend/ops",
        "//hlir/kernel",
        "//passes/testing",
        "@com_github_gflags_gflags//:gflags",
    ],
)

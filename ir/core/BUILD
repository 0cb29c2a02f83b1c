load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "core",
    srcs = [
        "argument.cc",
        "module.cc",
        "op.cc",
        "op_def.cc",
        "scalar_op.cc",
        "schema.cc",
    ],
    hdrs = [
        "argument.h",
        "module.h",
        "op.h",
        "op_def.h",
        "scalar_op.h",
        "schema.h",
        "value.h",
    ],
    copts = ["-ftree-vectorize"],
    implementation_deps = ["//ir/process"],
    deps = [
        "//ir/sizes",
        "//ir/tensor",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "verifier",
    srcs = ["verifier.cc"],
    hdrs = ["verifier.h"],
    implementation_deps = ["//ir/primitives"],
    deps = [":core"],
)

frit_cc_library(
    name = "specialize",
    srcs = [
        "specialize.cc",
        "stages.cc",
    ],
    hdrs = [
        "specialize.h",
        "stages.h",
    ],
    deps = [":core"],
)

frit_cc_library(
    name = "rewriter",
    srcs = ["rewriter.cc"],
    hdrs = ["rewriter.h"],
    implementation_deps = ["//ir/process"],
    deps = [":core"],
)

frit_cc_test(
    name = "core_test",
    size = "small",
    srcs = ["core_test.cc"],
    deps = ["//ir"],
)

frit_cc_test(
    name = "stages_test",
    size = "small",
    srcs = ["stages_test.cc"],
    deps = [
        "//ir",
        "//ir/proto",
        "//ir/text",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "tensor",
    srcs = [
        "dtype.cc",
        "elements.cc",
        "error.cc",
        "scalar.cc",
        "shape.cc",
        "strided_copy.cc",
        "tensor.cc",
    ],
    hdrs = [
        "dtype.h",
        "elements.h",
        "error.h",
        "random.h",
        "scalar.h",
        "shape.h",
        "strided_copy.h",
        "target.h",
        "tensor.h",
    ],
    copts = ["-ftree-vectorize"],
)

# The SSA core, the op table, the primitives and the reference interpreter.
frit_cc_library(
    name = "ir",
    srcs = [
        "argument.cc",
        "evaluate.cc",
        "module.cc",
        "op.cc",
        "op_def.cc",
        "scalar_op.cc",
        "schema.cc",
        "verifier.cc",
    ] + glob(["primitives/*.cc"]),
    hdrs = [
        "argument.h",
        "evaluate.h",
        "module.h",
        "op.h",
        "op_def.h",
        "primitives.h",
        "primitives/support.h",
        "scalar_op.h",
        "schema.h",
        "value.h",
        "verifier.h",
    ],
    copts = ["-ftree-vectorize"],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [":tensor"],
    alwayslink = True,
)

frit_cc_library(
    name = "stored_forms",
    srcs = ["stored_forms.cc"],
    hdrs = ["stored_forms.h"],
    visibility = ["//ir:__subpackages__"],
    deps = [":ir"],
)

frit_cc_library(
    name = "rewriter",
    srcs = ["rewriter.cc"],
    hdrs = ["rewriter.h"],
    implementation_deps = ["//ir/process"],
    deps = [":ir"],
)

frit_cc_library(
    name = "compare",
    srcs = [
        "compare.cc",
        "seeded_inputs.cc",
    ],
    hdrs = ["compare.h"],
    deps = [":ir"],
)

frit_cc_test(
    name = "ir_test",
    size = "small",
    srcs = [
        "compare_test.cc",
        "ir_test.cc",
    ],
    deps = [
        ":compare",
        ":ir",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# Registers the importer for .pt2 files. tests/models holds it to PyTorch.
frit_cc_library(
    name = "pt2",
    srcs = [
        "aten_nodes.cc",
        "call_back_nodes.cc",
        "higher_order_nodes.cc",
        "importer.cc",
        "nodes.cc",
        "number_nodes.cc",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":support",
        "//frontend:autocast",
        "//frontend/autodiff",
        "//frontend/host_ops",
        "//frontend/import/complex",
        "//frontend/ops",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "support",
    srcs = [
        "alias.cc",
        "archive.cc",
        "aten_rules.cc",
        "binding.cc",
        "gradient_signs.cc",
        "layout.cc",
        "metadata.cc",
        "scope.cc",
        "weights.cc",
    ],
    hdrs = glob(
        ["*.h"],
        exclude = [
            "arithmetic.h",
            "aten_call.h",
            "expression.h",
            "number.h",
            "pytree.h",
        ],
    ),
    deps = [
        ":numbers",
        ":pytree",
        "//frontend/import:load",
        "//ir",
        "//ir/io",
        "//ir/io:json",
        "//ir/io:zip",
    ],
)

# PyTorch's symbolic numbers, which torch.compile shares.
frit_cc_library(
    name = "numbers",
    srcs = [
        "arithmetic.cc",
        "aten_call.cc",
        "expression.cc",
        "number.cc",
    ],
    hdrs = [
        "arithmetic.h",
        "aten_call.h",
        "expression.h",
        "number.h",
    ],
    visibility = ["//python:__pkg__"],
    deps = [
        "//frontend/import:default_dtype",
        "//ir",
    ],
)

frit_cc_library(
    name = "pytree",
    srcs = ["pytree.cc"],
    hdrs = ["pytree.h"],
    visibility = ["//python:__pkg__"],
    deps = ["//ir/io:json"],
)

frit_cc_test(
    name = "pt2_test",
    size = "small",
    srcs = [
        "expression_test.cc",
        "number_test.cc",
        "pytree_test.cc",
    ],
    deps = [":support"],
)

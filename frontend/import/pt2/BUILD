load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# Registers the importer for .pt2 files. tests/models holds it to PyTorch.
frit_cc_library(
    name = "pt2",
    srcs = [
        "aten_nodes.cc",
        "higher_order_nodes.cc",
        "importer.cc",
        "nodes.cc",
        "number_nodes.cc",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":support",
        "//frontend/autodiff",
        "//frontend/import:default_dtype",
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
        "expression.cc",
        "gradient_signs.cc",
        "layout.cc",
        "metadata.cc",
        "scope.cc",
        "weights.cc",
    ],
    hdrs = glob(
        ["*.h"],
        exclude = ["pytree.h"],
    ),
    deps = [
        ":pytree",
        "//frontend/import:load",
        "//ir",
        "//ir/io",
        "//ir/io:json",
        "//ir/io:zip",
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
        "pytree_test.cc",
    ],
    deps = [":support"],
)

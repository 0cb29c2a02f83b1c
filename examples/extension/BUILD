load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_cc_test")

# This package is in none of Frit's layers, so it can see only the public targets.

exports_files(
    [
        "README.md",
        "model.frit",
        "squared_relu.cc",
    ],
    visibility = ["//tests:__subpackages__"],
)

frit_cc_library(
    name = "squared_relu",
    srcs = ["squared_relu.cc"],
    deps = [
        "//hlir:backend",
        "//ir",
        "//ir/text",
        "//passes:pass",
    ],
    alwayslink = True,
)

# The `frit` command, with the extension.
frit_cc_binary(
    name = "frit",
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":squared_relu",
        "//backends/cpu",
        "//frontend/import:text",
        "//tools:main",
    ],
)

frit_cc_test(
    name = "squared_relu_test",
    size = "small",
    srcs = ["squared_relu_test.cc"],
    deps = [
        ":squared_relu",
        "//backends/cpu",
        "//backends/interpreter",
        "//compiler",
        "//frontend:builder",
    ],
)

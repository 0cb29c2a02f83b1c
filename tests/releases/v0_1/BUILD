load("//build_defs:rules.bzl", "frit_cc_test", "frit_py_test")

# Release 0.1, at commit 1697a65. Its programs and files are never edited.

filegroup(
    name = "stored",
    srcs = glob(["stored/*"]),
    visibility = ["//tests:__subpackages__"],
)

# It names every public library, whether or not the test calls it.
frit_cc_test(
    name = "library_test",
    srcs = ["library_test.cc"],
    deps = [
        "//backends:compile",
        "//backends:compiled_file",
        "//backends/cpu",
        "//backends/cpu:runtime",
        "//backends/interpreter",
        "//backends/xpu",
        "//backends/xpu:backend",
        "//frontend:builder",
        "//frontend:program",
        "//frontend/autodiff",
        "//frontend/import:load",
        "//frontend/import:proto",
        "//frontend/import:text",
        "//frontend/import/onnx",
        "//frontend/import/pt2",
        "//frontend/ops",
        "//hlir:backend",
        "//ir",
        "//ir/io",
        "//ir/proto",
        "//ir/text",
        "//passes",
        "//passes:flags",
        "//passes:pass",
        "//training",
    ] + select({
        "@cuda//:found": [
            "//backends/cuda",
            "//backends/cuda:runtime",
        ],
        "//conditions:default": [],
    }),
)

frit_py_test(
    name = "package_test",
    srcs = ["package_test.py"],
    data = ["//python"],
)

sh_test(
    name = "commands_test",
    srcs = ["commands.sh"],
    args = [
        "$(rootpath //tools:frit)",
        "$(rootpath stored/index.json)",
    ],
    data = [
        "stored/index.json",
        ":stored",
        "//tools:frit",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_binary")

exports_files([
    "pretrained/README.md",
    "pretrained/compare.py",
])

exports_files(
    ["transformer_block.frit"],
    visibility = ["//tools:__pkg__"],
)

# Compiles the bundled model, and prints what was fused and how fast it ran.
sh_binary(
    name = "quickstart",
    srcs = ["quickstart.sh"],
    args = [
        "$(rootpath //tools:frit)",
        "$(rootpath transformer_block.frit)",
    ],
    data = [
        "transformer_block.frit",
        "//tools:frit",
    ],
)

# This package is in none of Frit's layers, so this fails to build if a target that docs/library.md
# calls public is not.
filegroup(
    name = "public_targets",
    srcs = [
        "//backends/cpu",
        "//backends/cuda",
        "//backends/cuda:runtime",
        "//backends/interpreter",
        "//backends/xpu",
        "//backends/xpu:backend",
        "//compiler",
        "//frontend:builder",
        "//frontend/autodiff",
        "//frontend/import:load",
        "//frontend/import:proto",
        "//frontend/import:text",
        "//frontend/import/onnx",
        "//frontend/import/pt2",
        "//frontend/ops",
        "//hlir:backend",
        "//hlir/kernel",
        "//ir",
        "//ir/io",
        "//ir/proto",
        "//ir/text",
        "//passes",
        "//passes:flags",
        "//passes:pass",
        "//tools:frit",
        "//tools:main",
        "//training",
    ],
)

# Runs a .fritx file, and links neither LLVM nor the passes.
frit_cc_binary(
    name = "deploy",
    srcs = ["deploy.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/cpu:runtime",
        "//compiler:compiled_file",
        "//ir/io",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_binary")

exports_files(["README.md"])

# It links neither LLVM nor the passes.
frit_cc_binary(
    name = "embed",
    srcs = [
        "embedder.cc",
        "embedder.h",
        "main.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/cpu:runtime",
        "//compiler:model",
    ],
)

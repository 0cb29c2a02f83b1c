load("//build_defs:rules.bzl", "frit_cc_binary", "frit_py_binary")

exports_files(["generate.py"])

frit_py_binary(
    name = "generate",
    data = [
        "generate.py",
        "//python",
    ],
    module = "examples.generate.generate",
)

# It links neither LLVM nor the passes.
frit_cc_binary(
    name = "greedy",
    srcs = ["greedy.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/cpu:runtime",
        "//compiler:model",
    ],
)

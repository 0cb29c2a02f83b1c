load("//build_defs:rules.bzl", "frit_cc_binary")

frit_cc_binary(
    name = "tiny_gpt",
    srcs = ["tiny_gpt.cc"],
    args = ["$(rootpath text.txt)"],
    data = ["text.txt"],
    deps = [
        "//backends/cpu",
        "//frontend:builder",
        "//training",
    ],
)

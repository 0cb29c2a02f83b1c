load("//build_defs:rules.bzl", "frit_cc_library")

# What long work needs to live in a process that forks and gets signals.
frit_cc_library(
    name = "process",
    srcs = [
        "fork.cc",
        "interruption.cc",
    ],
    hdrs = [
        "fork.h",
        "interruption.h",
    ],
    visibility = ["//:from_ir"],
    deps = ["//ir/tensor"],
)

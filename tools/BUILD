load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library")

package(default_visibility = ["//:shells"])

# The commands, for a binary that chooses its own backends, importers and passes.
frit_cc_library(
    name = "command_line",
    srcs = [
        "bench.cc",
        "check.cc",
        "command_line.cc",
        "model.cc",
        "opt.cc",
        "passes.cc",
        "run.cc",
    ],
    hdrs = [
        "command.h",
        "command_line.h",
        "model.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//backends:compile",
        "//backends:lowering",
        "//frontend/import:load",
        "//ir:compare",
        "//ir/io",
        "//ir/text",
        "//passes:flags",
        "@com_github_gflags_gflags//:gflags",
        "@nlohmann_json//:json",
    ],
)

frit_cc_binary(
    name = "frit",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":command_line",
        "//backends/interpreter",
        "//frontend/import:text",
        "//frontend/import/pt2",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "io",
    srcs = [
        "files.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "files.h",
        "safetensors.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":json",
        "//ir:tensor",
    ],
)

frit_cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "//ir:tensor",
        "@nlohmann_json//:json",
    ],
)

frit_cc_test(
    name = "io_test",
    size = "small",
    srcs = ["io_test.cc"],
    deps = [":io"],
)

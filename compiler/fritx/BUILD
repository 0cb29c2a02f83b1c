load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_compiler"])

frit_cc_library(
    name = "contents",
    srcs = ["contents.cc"],
    hdrs = ["contents.h"],
    implementation_deps = ["//ir/io:json"],
    deps = [
        "//hlir:backend",
        "//ir/io",
    ],
)

frit_cc_library(
    name = "loaded_file",
    srcs = ["loaded_file.cc"],
    hdrs = ["loaded_file.h"],
    implementation_deps = ["//ir/process"],
    deps = [
        ":contents",
        "//compiler:compiled_file_header",
        "//compiler/plan",
        "//compiler/weights",
        "//ir/proto",
    ],
)

frit_cc_library(
    name = "recorder",
    srcs = ["recorder.cc"],
    hdrs = ["recorder.h"],
    deps = [
        ":contents",
        "//compiler/plan",
        "//compiler/weights",
        "//ir/proto",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_backends"])

frit_cc_library(
    name = "reference_kernel",
    srcs = ["reference_kernel.cc"],
    hdrs = ["reference_kernel.h"],
    deps = ["//hlir:backend"],
)

frit_cc_library(
    name = "lowering",
    srcs = [
        "in_place.cc",
        "kernels.cc",
        "lowering.cc",
        "memory_kernels.cc",
    ],
    hdrs = [
        "in_place.h",
        "kernels.h",
        "lowering.h",
        "memory_kernels.h",
    ],
    deps = [
        ":reference_kernel",
        "//hlir:backend",
        "//hlir:builtin_apis",
        "//runtime",
        "//runtime:overwriting_kernel",
    ],
)

frit_cc_library(
    name = "compile",
    srcs = [
        "checker.cc",
        "compile.cc",
    ],
    hdrs = [
        "check.h",
        "checker.h",
        "compile.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":lowering",
        ":reference_kernel",
        "//ir:compare",
        "//passes",
        "//runtime",
    ],
)

frit_cc_library(
    name = "compiled_file",
    srcs = ["compiled_file.cc"],
    hdrs = ["compiled_file.h"],
    linkopts = ["-labsl_crc32c"],
    visibility = ["//visibility:public"],
    deps = [
        ":compile",
        "//ir/io",
        "//ir/proto",
    ],
)

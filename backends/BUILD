load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_backends"])

frit_cc_library(
    name = "reference_kernel",
    srcs = ["reference_kernel.cc"],
    hdrs = ["reference_kernel.h"],
    deps = ["//hlir:backend"],
)

frit_cc_library(
    name = "in_parallel",
    hdrs = ["in_parallel.h"],
    deps = [
        "//ir/process",
        "//runtime:kernel",
    ],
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
    implementation_deps = [":in_parallel"],
    deps = [
        ":reference_kernel",
        "//hlir:backend",
        "//hlir:builtin_apis",
        "//runtime",
        "//runtime:overwriting_kernel",
    ],
)

frit_cc_library(
    name = "kernel_cache",
    srcs = ["kernel_cache.cc"],
    hdrs = ["kernel_cache.h"],
    implementation_deps = ["//ir/process"],
    deps = [
        "//hlir:backend",
        "//ir/io",
    ],
)

frit_cc_library(
    name = "compile",
    srcs = [
        "approximations.cc",
        "checker.cc",
        "compile.cc",
        "fritx/recorder.cc",
        "rounding.cc",
    ],
    hdrs = [
        "approximations.h",
        "check.h",
        "checker.h",
        "compile.h",
        "fritx/recorder.h",
        "rounding.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiled_file",
        ":kernel_cache",
        ":lowering",
        ":reference_kernel",
        "//ir:compare",
        "//passes",
        "//runtime",
    ],
)

# Loads .fritx files, and links no pass.
frit_cc_library(
    name = "compiled_file",
    srcs = [
        "fritx/contents.cc",
        "fritx/loaded_file.cc",
    ],
    hdrs = [
        "compiled_file.h",
        "fritx/contents.h",
        "fritx/loaded_file.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":lowering",
        "//ir/io",
        "//ir/io:json",
        "//ir/proto",
    ],
)

frit_cc_test(
    name = "kernel_cache_test",
    size = "small",
    srcs = ["kernel_cache_test.cc"],
    deps = [":kernel_cache"],
)

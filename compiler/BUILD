load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_compiler"])

frit_cc_library(
    name = "compiler",
    srcs = ["compile.cc"],
    hdrs = ["compile.h"],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiled_file",
        ":kernel_cache",
        "//compiler/check",
        "//compiler/fritx:recorder",
        "//compiler/plan",
        "//passes",
        "//runtime",
    ],
)

frit_cc_library(
    name = "create_model",
    hdrs = ["create_model.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiler",
        ":model",
        "//frontend/import:load",
    ],
)

# Runs a model, and links no pass.
frit_cc_library(
    name = "model",
    hdrs = ["model.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiled_file",
        "//ir",
        "//runtime",
    ],
)

# Loads .fritx files, and links no pass.
frit_cc_library(
    name = "compiled_file",
    srcs = ["compiled_file.cc"],
    hdrs = ["compiled_file.h"],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        "//compiler/fritx:loaded_file",
        "//runtime",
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

frit_cc_test(
    name = "kernel_cache_test",
    size = "small",
    srcs = ["kernel_cache_test.cc"],
    deps = [":kernel_cache"],
)

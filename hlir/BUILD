load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_hlir"])

frit_cc_library(
    name = "graph",
    srcs = ["graph.cc"],
    hdrs = ["graph.h"],
    deps = ["//ir"],
)

frit_cc_library(
    name = "backend",
    srcs = [
        "backend.cc",
        "external_api_registry.cc",
    ],
    hdrs = [
        "artifacts.h",
        "backend.h",
        "external_api_registry.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":graph",
        "//runtime:kernel",
    ],
)

frit_cc_library(
    name = "builtin_apis",
    srcs = ["builtin_apis.cc"],
    hdrs = ["builtin_apis.h"],
    deps = [
        "//ir",
        "//ir/strided",
    ],
)

frit_cc_library(
    name = "for_each_shape",
    srcs = ["for_each_shape.cc"],
    hdrs = ["for_each_shape.h"],
    implementation_deps = [":builtin_apis"],
    deps = [":backend"],
)

frit_cc_library(
    name = "state_updates",
    srcs = ["state_updates.cc"],
    hdrs = ["state_updates.h"],
    deps = [
        ":builtin_apis",
        "//ir",
    ],
)

frit_cc_library(
    name = "kernel_cache",
    srcs = ["kernel_cache.cc"],
    hdrs = ["kernel_cache.h"],
    implementation_deps = ["//ir/process"],
    deps = [
        ":backend",
        "//ir/io",
    ],
)

frit_cc_test(
    name = "kernel_cache_test",
    size = "small",
    srcs = ["kernel_cache_test.cc"],
    deps = [":kernel_cache"],
)

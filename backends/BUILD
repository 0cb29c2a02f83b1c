load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_backends"])

frit_cc_library(
    name = "reference_kernel",
    srcs = ["reference_kernel.cc"],
    hdrs = ["reference_kernel.h"],
    implementation_deps = [":all_overwrites"],
    deps = ["//hlir:backend"],
)

frit_cc_library(
    name = "all_overwrites",
    hdrs = ["all_overwrites.h"],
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

# Released labels of what is now in //compiler.
[
    alias(
        name = name,
        actual = actual,
        visibility = ["//visibility:public"],
    )
    for name, actual in [
        ("compile", "//compiler"),
        ("compiled_file", "//compiler:compiled_file"),
    ]
]

frit_cc_library(
    name = "collective_calls",
    srcs = ["collective_calls.cc"],
    hdrs = ["collective_calls.h"],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//frontend/collectives",
        "//hlir:backend",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_hlir"])

frit_cc_library(
    name = "kernel",
    srcs = [
        "expression_lowering.cc",
        "form.cc",
        "form_builder.cc",
        "lower.cc",
    ],
    hdrs = [
        "form.h",
        "lower.h",
    ],
    implementation_deps = [
        ":internal_headers",
        "//ir/process",
    ],
    visibility = ["//visibility:public"],
    deps = ["//hlir:graph"],
)

# Only the sources of :kernel include these.
frit_cc_library(
    name = "internal_headers",
    hdrs = [
        "expression_lowering.h",
        "form_builder.h",
    ],
    visibility = ["//visibility:private"],
)

frit_cc_library(
    name = "overwriting",
    hdrs = ["overwriting.h"],
    deps = [":kernel"],
)

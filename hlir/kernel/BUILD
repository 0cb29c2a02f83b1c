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
        "expression_lowering.h",
        "form.h",
        "form_builder.h",
        "lower.h",
    ],
    implementation_deps = ["//ir/process"],
    deps = ["//hlir:graph"],
)

frit_cc_library(
    name = "overwriting",
    hdrs = ["overwriting.h"],
    deps = [":kernel"],
)

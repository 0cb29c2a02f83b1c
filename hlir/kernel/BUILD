load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_hlir"])

frit_cc_library(
    name = "kernel",
    srcs = [
        "expression_lowering.cc",
        "form.cc",
        "form_builder.cc",
        "generic_form.cc",
        "lower.cc",
    ],
    hdrs = [
        "form.h",
        "generic_form.h",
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

# What Frit's own code generators work out from a form. These headers are not stable.
frit_cc_library(
    name = "analyses",
    srcs = [
        "accept.cc",
        "overwriting.cc",
        "product.cc",
        "split.cc",
        "stages.cc",
    ],
    hdrs = [
        "accept.h",
        "costs.h",
        "overwriting.h",
        "product.h",
        "split.h",
        "stages.h",
    ],
    deps = [
        ":kernel",
        "//hlir:backend",
    ],
)

frit_cc_test(
    name = "analyses_test",
    size = "small",
    srcs = ["analyses_test.cc"],
    deps = [
        ":analyses",
        "//ir/text",
    ],
)

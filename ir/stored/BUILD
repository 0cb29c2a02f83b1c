load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//ir:__subpackages__"])

# What the text and protobuf forms share.
frit_cc_library(
    name = "stored",
    srcs = ["stored_forms.cc"],
    hdrs = ["stored_forms.h"],
    deps = ["//ir"],
)

frit_cc_test(
    name = "stored_forms_test",
    size = "small",
    srcs = ["stored_forms_test.cc"],
    deps = [
        "//ir/proto",
        "//ir/text",
    ],
)

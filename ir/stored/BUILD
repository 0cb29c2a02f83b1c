load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//ir:__subpackages__"])

# What the text and protobuf forms share.
frit_cc_library(
    name = "stored",
    srcs = ["stored_forms.cc"],
    hdrs = ["stored_forms.h"],
    deps = ["//ir"],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_frontend"])

frit_cc_library(
    name = "load",
    srcs = ["load.cc"],
    hdrs = ["load.h"],
    implementation_deps = [
        ":guesses",
        "//ir/process",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//frontend:program",
        "//ir",
        "//ir/io",
    ],
)

frit_cc_library(
    name = "guesses",
    srcs = ["guesses.cc"],
    hdrs = ["guesses.h"],
    deps = ["//ir"],
)

frit_cc_library(
    name = "default_dtype",
    srcs = ["default_dtype.cc"],
    hdrs = ["default_dtype.h"],
    deps = [
        "//frontend/ops",
        "//ir",
    ],
)

frit_cc_library(
    name = "stored",
    srcs = ["stored.cc"],
    hdrs = ["stored.h"],
    deps = [
        ":load",
        "//ir",
    ],
)

# Registers the importer for .frit files.
frit_cc_library(
    name = "text",
    srcs = ["text.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":stored",
        "//frontend/autodiff",
        "//frontend/ops",
        "//ir/text",
    ],
    alwayslink = True,
)

# Registers the importer for .fritpb files.
frit_cc_library(
    name = "proto",
    srcs = ["proto.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":stored",
        "//frontend/autodiff",
        "//frontend/ops",
        "//ir/proto",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "stored_test",
    size = "small",
    srcs = ["stored_test.cc"],
    deps = [
        ":load",
        ":proto",
        ":text",
        "//ir/proto",
        "//ir/text",
    ],
)

frit_cc_test(
    name = "guesses_test",
    size = "small",
    srcs = ["guesses_test.cc"],
    deps = [":guesses"],
)

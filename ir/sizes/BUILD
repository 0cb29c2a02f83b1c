load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

# g++ 13 takes an InlinedVector's unused storage for a value that is read.
_COPTS = ["-Wno-maybe-uninitialized"]

# Sizes that are known only when a program runs, and the guards that compiling puts on them.
frit_cc_library(
    name = "sizes",
    srcs = [
        "data_hints.cc",
        "size.cc",
        "symbols.cc",
    ],
    hdrs = [
        "data_hints.h",
        "internals.h",
        "size.h",
        "symbols.h",
    ],
    copts = _COPTS,
    implementation_deps = [":algebra"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "algebra",
    srcs = [
        "algebra.cc",
        "bounds.cc",
        "polynomial.cc",
    ],
    hdrs = [
        "algebra.h",
        "polynomial.h",
    ],
    copts = _COPTS,
    visibility = ["//visibility:private"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "parse",
    srcs = ["parse.cc"],
    hdrs = ["parse.h"],
    deps = [":sizes"],
)

frit_cc_test(
    name = "size_test",
    size = "small",
    srcs = ["size_test.cc"],
    deps = [":parse"],
)

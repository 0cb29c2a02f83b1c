load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_backends"])

frit_cc_library(
    name = "kernel_cases",
    testonly = True,
    srcs = [
        "kernel_cases.cc",
        "random_case.cc",
    ],
    hdrs = ["kernel_cases.h"],
    copts = ["-O1"],
    deps = [
        "//frontend:program",
        "//ir/reference:compare",
    ],
)

frit_cc_library(
    name = "generic_cases",
    testonly = True,
    srcs = ["generic_cases.cc"],
    hdrs = ["generic_cases.h"],
    copts = ["-O1"],
    deps = [
        ":kernel_cases",
        "//compiler:create_model",
    ],
)

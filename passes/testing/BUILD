load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_passes"])

frit_cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    deps = [
        "//ir/reference:compare",
        "//ir/text",
        "//passes:manager",
        "@com_google_googletest//:gtest",
    ],
)

frit_cc_test(
    name = "testing_test",
    size = "small",
    srcs = ["testing_test.cc"],
    deps = [":testing"],
)

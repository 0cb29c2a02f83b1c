load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_proto_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_proto_library(
    name = "module_proto",
    src = "module.proto",
    visibility = ["//visibility:private"],
)

frit_cc_library(
    name = "proto",
    srcs = ["serialize.cc"],
    hdrs = [
        "external_data.h",
        "serialize.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":module_proto",
        "//ir",
        "//ir/sizes:parse",
        "//ir/stored",
    ],
)

frit_cc_test(
    name = "serialize_test",
    size = "small",
    srcs = ["serialize_test.cc"],
    deps = [
        ":proto",
        "//ir/text",
    ],
)

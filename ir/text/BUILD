load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_ir"])

frit_cc_library(
    name = "text",
    srcs = [
        "parser.cc",
        "printer.cc",
        "scanner.cc",
        "subgraph_rewriter.cc",
        "syntax.cc",
    ],
    hdrs = [
        "scanner.h",
        "subgraph_rewriter.h",
        "syntax.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//ir",
        "//ir/core:rewriter",
        "//ir/sizes:parse",
        "//ir/stored",
    ],
)

frit_cc_test(
    name = "text_test",
    size = "small",
    srcs = ["text_test.cc"],
    deps = [
        ":text",
        "//ir/reference:evaluate",
    ],
)

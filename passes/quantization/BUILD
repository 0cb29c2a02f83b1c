load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# Quantises a model's matrices, and recognises those that are quantised already.
frit_cc_library(
    name = "quantization",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    copts = ["-O3"],
    implementation_deps = [
        "//ir/process",
        "//runtime",
    ],
    visibility = ["//:from_passes"],
    deps = [
        "//frontend/quantized",
        "//ir/strided",
        "//passes:pass",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "quantization_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//frontend/ops",
        "//ir/reference:compare",
        "//ir/text",
        "//passes",
        "//passes/testing",
    ],
)

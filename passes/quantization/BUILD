load("//build_defs:rules.bzl", "frit_cc_library")

# Quantises a model's matrices, and recognises those that are quantised already.
frit_cc_library(
    name = "quantization",
    srcs = glob(["*.cc"]),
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

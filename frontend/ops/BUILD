load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# The ATen-level composites and their aliases.
frit_cc_library(
    name = "ops",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = [
        "copying.h",
        "define.h",
        "fourier.h",
        "masks.h",
        "matrices.h",
        "scan.h",
        "support.h",
    ],
    # A decomposition spends its time in //ir, so more optimisation would only slow the build.
    copts = ["-O1"],
    implementation_deps = [
        ":private_headers",
        "//frontend:barrier",
        "//frontend/attention",
        "//frontend/attention:ops",
        "//frontend/collectives",
        "//frontend/host_ops",
        "//frontend/quantized",
    ],
    visibility = ["//visibility:public"],
    deps = ["//ir"],
    alwayslink = True,
)

frit_cc_library(
    name = "private_headers",
    hdrs = [
        "losses.h",
        "numbers.h",
    ],
    deps = ["//ir"],
)

frit_cc_test(
    name = "ops_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":ops",
        "//ir/core:rewriter",
        "//ir/core:specialize",
        "//ir/reference:compare",
        "//ir/text",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_backends"])

# The CPU's external APIs for matmul and convolution, and the passes that lead to them.
frit_cc_library(
    name = "onednn",
    srcs = [
        "apis.cc",
        "call.cc",
        "calls.cc",
        "library.cc",
        "pipeline.cc",
    ],
    hdrs = [
        "call.h",
        "calls.h",
        "library.h",
        "pipeline.h",
    ],
    deps = [
        "//backends/cpu/packed",
        "//backends/gemm",
        "//hlir:backend",
        "//passes:pass",
        "@onednn",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "onednn_test",
    size = "small",
    srcs = ["onednn_test.cc"],
    deps = [
        ":onednn",
        "//backends/cpu/packed:wide_avx2",
        "//frontend/ops",
        "//ir:compare",
        "//passes/testing",
    ],
)

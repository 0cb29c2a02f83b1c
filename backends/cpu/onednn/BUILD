load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_backends"])

# The CPU's external APIs for matmul and convolution.
frit_cc_library(
    name = "apis",
    srcs = [
        "apis.cc",
        "call.cc",
        "calls.cc",
        "library.cc",
        "pipeline.cc",
    ],
    hdrs = [
        "apis.h",
        "call.h",
        "calls.h",
        "library.h",
        "pipeline.h",
    ],
    deps = [
        "//backends/cpu/packed",
        "//backends/gemm:ops",
        "//hlir:backend",
        "@onednn",
    ],
    alwayslink = True,
)

# With the passes that lead to them.
frit_cc_library(
    name = "onednn",
    srcs = ["winograd_pass.cc"],
    deps = [
        ":apis",
        "//backends/gemm",
        "//passes:pass",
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

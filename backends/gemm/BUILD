load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_backends"])

# The composites that stand for a library's calls.
frit_cc_library(
    name = "ops",
    srcs = [
        "activation.cc",
        "ops.cc",
        "problem.cc",
    ],
    hdrs = [
        "activation.h",
        "ops.h",
        "problem.h",
    ],
    deps = [
        "//frontend/attention",
        "//frontend/ops",
        "//ir",
        "//ir/strided",
    ],
    alwayslink = True,
)

# The passes that make them, which each target with such a library names in its pipeline.
frit_cc_library(
    name = "gemm",
    srcs = [
        "attention_passes.cc",
        "convolution_rewriter.cc",
        "gemm_rewriter.cc",
        "gemm_view_folding.cc",
        "raise_activations.cc",
        "raise_attention.cc",
        "rewriting.cc",
        "transpose_folding_input.cc",
        "transpose_folding_output.cc",
    ],
    hdrs = [
        "attention_rules.h",
        "rewriting.h",
    ],
    deps = [
        ":ops",
        "//hlir:backend",
        "//passes:pass",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "gemm_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":gemm",
        "//passes",
        "//passes/testing",
    ],
)

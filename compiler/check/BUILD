load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_compiler"])

# Holds each pass and kernel of a compilation to the reference interpreter.
frit_cc_library(
    name = "check",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [
        "//frontend/quantized",
        "//hlir:for_each_shape",
    ],
    deps = [
        "//backends:reference_kernel",
        "//compiler/plan",
        "//ir/reference:compare",
        "//passes:manager",
        "//runtime",
    ],
)

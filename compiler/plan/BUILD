load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_compiler"])

# Turns a graph into kernels, and into the steps and buffers of a runtime::Plan.
frit_cc_library(
    name = "plan",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [
        "//backends:in_parallel",
        "//hlir:for_each_shape",
    ],
    deps = [
        "//backends:reference_kernel",
        "//frontend:barrier",
        "//hlir:backend",
        "//hlir:builtin_apis",
        "//hlir:state_updates",
        "//runtime",
    ],
)

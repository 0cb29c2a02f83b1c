load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//backends/cpu:generated_kernel",
        "//backends/cpu:isa",
        "//hlir/kernel",
        "//hlir/kernel:overwriting",
        "@llvm",
    ],
)

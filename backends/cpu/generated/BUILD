load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Loads and runs the machine code that //backends/cpu/codegen makes, without LLVM.
frit_cc_library(
    name = "generated",
    srcs = ["generated_kernel.cc"],
    hdrs = [
        "code_generator.h",
        "generated_kernel.h",
    ],
    implementation_deps = [
        "//ir/process",
        "//ir/sizes:parse",
    ],
    deps = [
        "//backends/cpu:isa",
        "//hlir/kernel",
        "//ir",
        "//runtime:kernel",
    ],
)

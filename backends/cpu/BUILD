load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//backends/cpu:__subpackages__"])

frit_cc_library(
    name = "cpu",
    srcs = [
        "register_generator.cc",
        "tile_weights_pass.cc",
    ],
    hdrs = ["fingerprint.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":runtime",
        "//backends/cpu/codegen",
        "//backends/cpu/onednn",
        "//passes:pass",
        "@llvm",
    ],
    alwayslink = True,
)

# Runs .fritx files for the CPU, without LLVM and the passes.
frit_cc_library(
    name = "runtime",
    srcs = [
        "cpu_backend.cc",
        "routines.cc",
    ],
    hdrs = [
        "code_generator.h",
        "routines.h",
    ],
    implementation_deps = ["//backends:in_parallel"],
    visibility = ["//visibility:public"],
    deps = [
        ":generated_kernel",
        ":isa",
        "//backends:compiled_file",
        "//backends/cpu/onednn:apis",
        "//hlir:backend",
        "//hlir/kernel",
        "//hlir/kernel:overwriting",
        "//ir/io",
    ],
    alwayslink = True,
)

# A hash of all the code that generates kernels, which keys the disk cache.
genrule(
    name = "fingerprint",
    srcs = [
        ":generated_kernel",
        "//backends/cpu/codegen",
        "//hlir/kernel",
        "//ir",
        "//ir:tensor",
    ],
    outs = ["fingerprint.h"],
    cmd = """echo "#define FRIT_CODEGEN_FINGERPRINT \\"$$(cat $(SRCS) | sha256sum | cut -c1-32)\\"" >$@""",
)

frit_cc_library(
    name = "isa",
    srcs = ["isa.cc"],
    hdrs = ["isa.h"],
    deps = ["//ir:tensor"],
)

frit_cc_library(
    name = "generated_kernel",
    srcs = ["generated_kernel.cc"],
    hdrs = ["generated_kernel.h"],
    implementation_deps = ["//ir/process"],
    deps = [
        "//ir",
        "//runtime:overwriting_kernel",
    ],
)

frit_cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cpu",
        "//backends:compile",
        "//backends/cpu/codegen",
        "//backends/testing:kernel_cases",
        "//ir/text",
        "//passes",
    ],
)

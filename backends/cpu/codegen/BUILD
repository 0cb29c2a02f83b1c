load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//backends/cpu:__subpackages__"])

# Compiles a kernel form to machine code, with LLVM.
frit_cc_library(
    name = "codegen",
    srcs = glob(
        ["*.cc"],
        exclude = ["register_generator.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//backends/cpu:isa",
        "//backends/cpu/generated",
        "//backends/cpu/math",
        "//hlir/kernel",
        "//hlir/kernel:analyses",
        "@llvm",
    ],
)

frit_cc_library(
    name = "register",
    srcs = ["register_generator.cc"],
    hdrs = ["fingerprint.h"],
    deps = [
        ":codegen",
        "@llvm",
    ],
    alwayslink = True,
)

# A hash of all the code that generates kernels, which keys the disk cache.
genrule(
    name = "fingerprint",
    srcs = [
        ":codegen",
        "//backends/cpu/generated",
        "//hlir/kernel",
        "//hlir/kernel:analyses",
        "//ir/core",
        "//ir/primitives",
        "//ir/tensor",
    ],
    outs = ["fingerprint.h"],
    cmd = """echo "#define FRIT_CODEGEN_FINGERPRINT \\"$$(cat $(SRCS) | sha256sum | cut -c1-32)\\"" >$@""",
)

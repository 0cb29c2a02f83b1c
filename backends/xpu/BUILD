load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

# The `xpu` target, on the simulator.
frit_cc_library(
    name = "xpu",
    srcs = ["simulator.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":backend",
        ":integer_tile",
    ],
    alwayslink = True,
)

# The ops, passes and kernels, for any `xpu::Device`.
frit_cc_library(
    name = "backend",
    srcs = [
        "fuse_passes.cc",
        "host_fallback.cc",
        "kernels.cc",
        "link_pass.cc",
        "ops.cc",
        "products.cc",
        "weights.cc",
        "xpu_backend.cc",
    ],
    hdrs = [
        "device.h",
        "fuse_passes.h",
        "host_fallback.h",
        "kernels.h",
        "ops.h",
        "products.h",
        "weights.h",
    ],
    implementation_deps = ["//backends:all_overwrites"],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/cpu",
        "//frontend/ops",
        "//hlir:backend",
        "//ir/text",
        "//passes:pass",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "integer_tile",
    srcs = ["integer_tile.cc"],
    hdrs = ["integer_tile.h"],
    copts = [
        "-mavx2",
        "-O3",
        "-fno-trapping-math",
    ],
)

frit_cc_test(
    name = "xpu_test",
    size = "small",
    srcs = ["xpu_test.cc"],
    data = ["//docs:xpu.md"],
    deps = [
        ":xpu",
        "//compiler",
        "//ir/io",
        "//ir/reference:compare",
        "//passes/testing",
    ],
)

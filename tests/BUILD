load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:shells"])

frit_cc_library(
    name = "targets",
    testonly = True,
    hdrs = ["targets.h"],
    deps = [
        "//backends/interpreter",
        "//compiler",
        "//ir/reference:compare",
        "//ir/text",
        "@com_google_googletest//:gtest",
    ],
)

# These run on each target that their binary links.
frit_cc_library(
    name = "every_target_cases",
    testonly = True,
    srcs = [
        "miscompiles_test.cc",
        "runtime_test.cc",
        "training_steps_test.cc",
    ],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":state_updates_cases",
        ":targets",
        "//frontend:builder",
        "//frontend/ops",
        "//training",
    ],
    alwayslink = True,
)

# Apart from the rest, because these also hold on the XPU, which quantises products with weights.
frit_cc_library(
    name = "state_updates_cases",
    testonly = True,
    srcs = ["state_updates_test.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":targets",
        "//frontend/ops",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "collectives_cases",
    testonly = True,
    srcs = ["collectives_test.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":targets",
        "//training",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "xpu_state_updates_test",
    args = ["--gtest_filter=*/xpu"],
    deps = [
        ":state_updates_cases",
        "//backends/xpu",
    ],
)

frit_cc_test(
    name = "targets_test",
    srcs = [
        "attention_test.cc",
        "compile_test.cc",
        "recording_target.cc",
    ],
    deps = [
        ":collectives_cases",
        ":every_target_cases",
        ":targets",
        "//backends:reference_kernel",
        "//backends/cpu",
        "//frontend/attention",
        "//frontend/autodiff",
        "//frontend/ops",
    ],
)

# These run on each target that their binary links.
frit_cc_library(
    name = "model_cases",
    testonly = True,
    srcs = ["model_test.cc"],
    hdrs = ["model_helpers.h"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":targets",
        "//compiler:create_model",
        "//frontend:builder",
        "//frontend/ops",
    ],
    alwayslink = True,
)

frit_cc_binary(
    name = "run_without_compiler",
    testonly = True,
    srcs = ["run_without_compiler.cc"],
    deps = [
        "//backends/cpu:runtime",
        "//compiler:model",
        "//ir/io",
    ],
)

frit_cc_test(
    name = "model_test",
    srcs = [
        "model_files_test.cc",
        "model_weights_test.cc",
    ],
    data = [":run_without_compiler"],
    deps = [
        ":model_cases",
        "//backends/cpu",
        "//frontend/import:text",
        "//ir/io",
        "//ir/process",
    ],
)

frit_cc_library(
    name = "library_calls",
    testonly = True,
    hdrs = ["library_calls.h"],
    deps = [
        ":targets",
        "//backends/cpu",
        "//frontend/ops",
    ],
)

# A binary of its own, because it replaces malloc.
frit_cc_test(
    name = "allocation_test",
    size = "small",
    srcs = ["allocation_test.cc"],
    data = ["//docs:cpu-libraries.md"],
    linkopts = ["-Wl,--wrap=dnnl_primitive_execute"],
    deps = [
        ":library_calls",
        "//compiler:create_model",
        "//ir/io",
    ],
)

frit_cc_test(
    name = "machines_test",
    srcs = ["machines_test.cc"],
    data = ["//tests/models:stored/version1.fritx"],
    deps = [
        ":library_calls",
        "//compiler:compiled_file",
        "//compiler/fritx:recorder",
        "//compiler/plan",
    ],
)

filegroup(
    name = "harness",
    testonly = True,
    srcs = [
        "harness.py",
        "//tools:frit",
    ],
    visibility = ["//tests:__subpackages__"],
)

frit_cc_test(
    name = "pass_reference_test",
    size = "small",
    srcs = ["pass_reference_test.cc"],
    data = ["//docs:passes.md"],
    deps = [
        "//backends/cpu",
        "//frontend/ops",
        "//ir/io",
        "//passes",
        "//passes/testing",
    ],
)

[
    frit_cc_test(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            ":targets",
            "//backends/cpu",
            "//frontend/ops",
        ],
    )
    for name in [
        "concurrency_test",
        "growth_test",
    ]
]

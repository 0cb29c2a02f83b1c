load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_cc_test", "frit_py_test")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

frit_cc_library(
    name = "dice",
    hdrs = ["dice.h"],
)

frit_cc_library(
    name = "generator",
    srcs = [
        "generator.cc",
        "guessing.cc",
        "patterns.cc",
        "pool.cc",
    ],
    hdrs = [
        "generator.h",
        "pool.h",
    ],
    copts = ["-O1"],
    deps = [
        ":dice",
        "//backends/gemm:ops",
        "//frontend:barrier",
        "//frontend:program",
        "//frontend/collectives",
        "//frontend/import:text",
    ],
)

frit_cc_library(
    name = "recipe",
    srcs = ["recipe.cc"],
    hdrs = ["recipe.h"],
    copts = ["-O1"],
    deps = [":generator"],
)

frit_cc_library(
    name = "trials",
    srcs = [
        "oracle.cc",
        "shape_trial.cc",
        "trial.cc",
    ],
    hdrs = [
        "oracle.h",
        "shape_trial.h",
        "trial.h",
    ],
    copts = ["-O1"],
    deps = [
        ":generator",
        ":recipe",
        "//compiler",
        "//compiler:create_model",
        "//ir/proto",
        "//ir/reference:compare",
    ],
)

frit_cc_library(
    name = "fuzzer",
    srcs = ["main.cc"],
    deps = [
        ":trials",
        "@com_github_gflags_gflags//:gflags",
    ],
)

frit_cc_binary(
    name = "fuzz",
    deps = [
        ":fuzzer",
        "//backends/cpu",
        "//backends/xpu",
    ],
)

[
    sh_test(
        name = target + "_test",
        srcs = [":fuzz"],
        args = [
            "--target=" + target,
            "--programs=%d" % programs,
        ],
    )
    for target, programs in [
        ("cpu", 400),
        ("xpu", 100),
    ]
]

sh_test(
    name = "shapes_test",
    srcs = [":fuzz"],
    args = [
        "--shapes",
        "--programs=100",
    ],
)

frit_cc_test(
    name = "planted_fault_test",
    srcs = ["planted_fault_test.cc"],
    deps = [
        ":trials",
        "//backends/cpu",
    ],
)

frit_cc_binary(
    name = "aten_cases",
    srcs = ["aten_cases.cc"],
    copts = ["-O1"],
    deps = [
        ":generator",
        "//ir/io:json",
    ],
)

frit_py_test(
    name = "aten_test",
    srcs = ["aten_test.py"],
    data = [":aten_cases"],
)

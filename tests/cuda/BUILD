load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_cc_test", "frit_py_test")

package(default_visibility = ["//:from_backends"])

frit_cc_library(
    name = "caller",
    testonly = True,
    srcs = ["caller.cc"],
    hdrs = ["caller.h"],
    copts = ["-O1"],
    deps = [
        "//backends/cuda",
        "//backends/cuda/driver",
        "//compiler",
        "//ir/reference:compare",
        "//ir/text",
    ],
)

frit_cc_library(
    name = "cases",
    testonly = True,
    srcs = [
        "enqueue_test.cc",
        "traffic_test.cc",
    ],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":caller",
        "//compiler:create_model",
        "//training",
        "@com_google_googletest//:gtest",
    ],
    alwayslink = True,
)

frit_cc_test(
    name = "driver_use_test",
    srcs = ["driver_use_test.cc"],
    deps = [
        ":caller",
        "//backends/cuda/driver:host_driver",
        "//backends/cuda/emulation",
        "//backends/cuda/libraries/testing:doubles",
    ],
)

_CASES = [
    ":cases",
    "//backends/cuda:kernels_test_cases",
    "//tests:collectives_cases",
    "//tests:every_target_cases",
    "//tests:model_cases",
]

frit_cc_test(
    name = "emulated_test",
    deps = _CASES + ["//backends/cuda/emulation"],
)

frit_cc_test(
    name = "gpu_test",
    env_inherit = ["FRIT_REQUIRE_GPU"],
    tags = ["requires-gpu"],
    deps = _CASES + ["//backends/cuda/driver:requires_gpu"],
)

frit_cc_binary(
    name = "frit_emulated",
    testonly = True,
    deps = [
        "//backends/cuda",
        "//backends/cuda/emulation",
        "//frontend/import/pt2",
        "//tools:main",
    ],
)

frit_py_test(
    name = "models_test",
    timeout = "long",
    srcs = ["models_test.py"],
    data = [
        ":frit_emulated",
        "//benchmarks:workloads",
        "//tests:harness",
        "//tests/models:architectures_test.py",
        "//tools:frit_cuda",
    ],
)

frit_cc_binary(
    name = "fuzz",
    testonly = True,
    deps = [
        "//backends/cuda",
        "//backends/cuda/emulation",
        "//tests/fuzz:fuzzer",
    ],
)

sh_test(
    name = "fuzz_test",
    srcs = [":fuzz"],
    args = [
        "--target=cuda",
        "--programs=40",
    ],
)

sh_test(
    name = "shapes_test",
    srcs = [":fuzz"],
    args = [
        "--target=cuda",
        "--shapes",
        "--programs=20",
    ],
)

# NCCL's calls between processes, on its double.
sh_test(
    name = "ranks_test",
    timeout = "short",
    srcs = ["ranks_test.sh"],
    args = [
        "$(rootpath @frit_mpi_env//:mpirun)",
        "$(rootpath :emulated_test)",
    ],
    data = [
        ":emulated_test",
        "@frit_mpi_env//:mpirun",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_binary", "frit_py_binary", "frit_py_test")

exports_files(
    ["ops/cases.py"],
    visibility = ["//tests:__subpackages__"],
)

filegroup(
    name = "workloads",
    srcs = [
        "accuracy.py",
        "gpu/workloads.py",
        "held_out.py",
        "streams/models.py",
        "streams/traffic.py",
        "unseen.py",
        "workloads.py",
    ] + glob(["training_*.py"]),
    visibility = ["//:shells"],
)

filegroup(
    name = "gpu",
    srcs = [
        "floor.py",
        "report.py",
        "results.py",
        ":workloads",
    ] + glob(["gpu/*.py"]),
    visibility = ["//:shells"],
)

frit_py_test(
    name = "benchmarks_test",
    size = "small",
    srcs = [
        "accuracy_test.py",
        "report_test.py",
        "schedule_test.py",
        "streams/streams_test.py",
    ],
    data = [
        "accuracy.py",
        "report.py",
        "results.py",
        "schedule.py",
        "streams/answers.py",
        "streams/report.py",
        "streams/results.py",
        "streams/traffic.py",
    ],
)

frit_py_binary(
    name = "fp16_linears",
    data = [
        "fp16_linears.py",
        "//tools:frit",
    ],
    module = "benchmarks.fp16_linears",
)

frit_cc_binary(
    name = "pipeline_scaling",
    srcs = ["pipeline_scaling.cc"],
    deps = [
        "//backends/cpu",
        "//backends/interpreter",
        "//frontend/ops",
        "//passes:flags",
        "@com_github_gflags_gflags//:gflags",
    ],
)

frit_py_binary(
    name = "torch_compile",
    data = [
        "accuracy.py",
        "streams/models.py",
        "streams/traffic.py",
        "torch_compile.py",
        "training_models.py",
        "training_settings.py",
        "workloads.py",
        "//python",
    ],
    module = "benchmarks.torch_compile",
)

frit_py_binary(
    name = "python_call",
    data = [
        "python_call.py",
        "//python",
        "//tools:frit",
    ],
    module = "benchmarks.python_call",
)

frit_cc_binary(
    name = "read_bandwidth",
    srcs = ["read_bandwidth.cc"],
    deps = ["@com_google_absl//absl/strings"],
)

frit_cc_binary(
    name = "many_cores",
    srcs = ["many_cores.cc"],
    deps = [
        "//backends/cpu",
        "//compiler",
        "//frontend/import:load",
        "//frontend/import/pt2",
        "//ir/io:tensor_files",
        "@com_github_gflags_gflags//:gflags",
    ],
)

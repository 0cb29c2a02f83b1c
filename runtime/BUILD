load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

package(default_visibility = ["//:from_runtime"])

frit_cc_library(
    name = "kernel",
    srcs = [
        "host_device.cc",
        "machine.cc",
        "team.cc",
        "thread_pool.cc",
        "topology.cc",
    ],
    hdrs = [
        "device.h",
        "kernel.h",
        "machine.h",
        "thread_pool.h",
    ],
    implementation_deps = [
        ":architecture",
        ":threads_headers",
        "//ir/process",
    ],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "threads_headers",
    hdrs = [
        "team.h",
        "topology.h",
    ],
)

frit_cc_library(
    name = "architecture",
    hdrs = ["architecture.h"],
)

frit_cc_library(
    name = "process_group",
    srcs = ["process_group.cc"],
    hdrs = ["process_group.h"],
    deps = ["//ir/tensor"],
)

frit_cc_library(
    name = "mpi_group",
    srcs = ["mpi_group.cc"],
    hdrs = ["mpi_group.h"],
    linkopts = ["-ldl"],
    deps = [":process_group"],
)

frit_cc_library(
    name = "runtime",
    srcs = [
        "context.cc",
        "context_on_device.cc",
        "device_constants.cc",
        "executable.cc",
        "memory_plan.cc",
        "profiler.cc",
        "replays.cc",
        "runs_in_flight.cc",
    ],
    hdrs = [
        "context.h",
        "device_constants.h",
        "device_tensor.h",
        "executable.h",
        "memory_plan.h",
        "plan.h",
        "profiler.h",
        "replays.h",
        "runs_in_flight.h",
    ],
    implementation_deps = ["//ir/process"],
    deps = [":kernel"],
)

frit_cc_test(
    name = "runtime_test",
    size = "small",
    srcs = [
        "context_test.cc",
        "machine_test.cc",
        "memory_plan_test.cc",
        "thread_pool_test.cc",
        "topology_test.cc",
    ],
    deps = [
        ":runtime",
        ":threads_headers",
        "//ir/process",
    ],
)

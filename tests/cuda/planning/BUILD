load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_py_test")

package(default_testonly = True)

frit_cc_library(
    name = "described_gpu",
    srcs = ["described_gpu.cc"],
    hdrs = ["described_gpu.h"],
    deps = [
        "//backends/cuda/driver:host_driver",
        "//backends/cuda/libraries:apis",
        "@nlohmann_json//:json",
    ],
)

frit_cc_binary(
    name = "libcuda.so.1",
    srcs = ["libcuda.cc"],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
)

frit_cc_binary(
    name = "plan",
    srcs = ["plan.cc"],
    data = [":libcuda.so.1"],
    deps = [
        ":described_gpu",
        "//backends/cuda",
        "//backends/cuda/libraries:apis",
        "//frontend/import:load",
        "//frontend/import:text",
        "//frontend/import/pt2",
        "//training",
        "@nlohmann_json//:json",
    ],
)

frit_py_test(
    name = "planning_test",
    timeout = "long",
    srcs = ["planning_test.py"],
    data = [
        ":plan",
        "//benchmarks:workloads",
    ],
)

load("//build_defs:rules.bzl", "frit_cc_binary", "frit_py_test")
load("//python:isolated_extensions.bzl", "isolated_extensions")

package(default_testonly = True)

# Python's extension module, on the emulation.
frit_cc_binary(
    name = "_native.abi3.so",
    srcs = ["controls.cc"],
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    deps = [
        "exports.lds",
        "//backends/cuda",
        "//backends/cuda/driver:host_driver",
        "//backends/cuda/emulation",
        "//backends/cuda/libraries/testing:doubles",
        "//frontend/import:text",
        "//frontend/import/pt2",
        "//python:binding_stable",
    ],
)

isolated_extensions(
    name = "isolated",
    srcs = ["_native.abi3.so"],
    folder = "isolated",
    libraries = ["protobuf"],
)

frit_py_test(
    name = "emulated_test",
    timeout = "long",
    srcs = [
        "benchmark_test.py",
        "docs_test.py",
        "tensors_test.py",
    ],
    data = [
        "conftest.py",
        "emulated_cuda.py",
        "pretend_cuda.cc",
        ":isolated",
        "//benchmarks:gpu",
        "//docs:cuda.md",
        "//python",
        "//tests/docs:blocks.py",
        "@boost_context//:lib/libboost_context.so.1.91.0",
    ],
    env = {"FRIT_EMULATE_GPU": "1"},
)

# The pinned PyTorch has no CUDA, so these are skipped here. The GPU bundle runs them.
frit_py_test(
    name = "gpu_test",
    size = "small",
    srcs = ["tensors_test.py"],
    data = [
        "conftest.py",
        "//python",
    ],
    tags = ["requires-gpu"],
)

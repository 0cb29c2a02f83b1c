load("//build_defs:rules.bzl", "frit_py_test")
load("//python:abis.bzl", "PYTHON_ABIS")
load(":include_tree.bzl", "include_tree")
load(":shared_binary.bzl", "shared_binary", "shared_library")
load(":stable_headers.bzl", "STABLE_HEADERS")

# release/build makes the binaries below with --define=frit_llvm=static.

# All of Frit, LLVM included. The packages' command and extension modules are thin shells around it.
shared_library(
    name = "libfrit.so.0",
    visibility = ["//tests:__subpackages__"],
    deps = ["//tools:library"],
)

_LIBFRIT = {":libfrit.so.0": "//tools:library"}

# Only what loads and runs a .fritx file.
shared_library(
    name = "libfrit_runtime.so.0",
    deps = [
        "//backends/cpu:runtime",
        "//compiler:model",
        "//ir/io",
    ] + select({
        "@cuda//:found": ["//backends/cuda:runtime"],
        "//conditions:default": [],
    }),
)

# Apart from libfrit, so that a program that does not ask for these flags keeps their names free.
shared_library(
    name = "libfrit_flags.so.0",
    uses = _LIBFRIT,
    deps = ["//passes:flags"],
)

shared_binary(
    name = "frit",
    uses = _LIBFRIT | {":libfrit_flags.so.0": "//passes:flags"},
    visibility = ["//tests:__subpackages__"],
    deps = ["//tools:main"],
)

[
    shared_binary(
        name = "_native.%s.so" % suffix,
        linkshared = True,
        uses = _LIBFRIT,
        deps = ["//python:binding_" + abi],
    )
    for abi, suffix in PYTHON_ABIS.items()
]

filegroup(
    name = "extensions",
    srcs = ["_native.%s.so" % suffix for suffix in PYTHON_ABIS.values()],
)

# The archive's include/frit. A target that depends only on this sees what the archive's user sees.
include_tree(
    name = "headers",
    headers = STABLE_HEADERS,
    libraries = [
        "//backends/xpu:backend",
        "//compiler:create_model",
        "//frontend:builder",
        "//frontend/autodiff",
        "//frontend/import:load",
        "//hlir/kernel",
        "//ir/io",
        "//ir/proto",
        "//ir/text",
        "//passes:flags",
        "//training",
    ],
    visibility = ["//:__subpackages__"],
    deps = ["//third_party:absl"],
)

frit_py_test(
    name = "headers_test",
    size = "small",
    srcs = ["headers_test.py"],
    data = [":headers"],
)

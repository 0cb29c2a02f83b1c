load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library")
load("//build_defs:version.bzl", "VERSION")
load(":abis.bzl", "PYTHON_ABIS")
load(":isolated_extensions.bzl", "isolated_extensions")

package(default_visibility = ["//:shells"])

[
    frit_cc_library(
        name = "binding_" + abi,
        srcs = glob(["extension/*.cc"]),
        hdrs = glob(["extension/*.h"]),
        # g++ warns of each struct that holds one of nanobind's hidden types.
        copts = ["-Wno-attributes"],
        deps = [
            "//compiler:create_model",
            "//compiler:model",
            "//frontend:program",
            "//frontend/host_ops",
            "//frontend/import:default_dtype",
            "//frontend/import:guesses",
            "//frontend/import:load",
            "//frontend/import/complex",
            "//frontend/import/pt2:numbers",
            "//frontend/import/pt2:pytree",
            "//ir/io",
            "//ir/io:reading",
            "//ir/io:tensor_files",
            "//ir/process",
            "//ir/text",
            "//tools:shapes_text",
            "//tools:version",
            "//training",
            "@dlpack",
            "@nanobind//:" + abi,
        ],
        alwayslink = True,
    )
    for abi in PYTHON_ABIS
]

# These hold all of Frit. The wheel's, in //release, share libfrit with the command.
[
    frit_cc_binary(
        name = "_native.%s.so" % suffix,
        linkopts = ["-Wl,--version-script=$(location extension/exports.lds)"],
        linkshared = True,
        deps = [
            "extension/exports.lds",
            ":binding_" + abi,
            "//tools:components",
        ],
    )
    for abi, suffix in PYTHON_ABIS.items()
]

# The GPU bundle's module, without the other targets' large libraries.
frit_cc_binary(
    name = "cuda/_native.abi3.so",
    linkopts = ["-Wl,--version-script=$(location extension/exports.lds)"],
    linkshared = True,
    deps = [
        "extension/exports.lds",
        ":binding_stable",
        "//backends/cuda",
        "//frontend/import:text",
        "//frontend/import/pt2",
    ],
)

isolated_extensions(
    name = "isolated",
    srcs = ["_native.%s.so" % suffix for suffix in PYTHON_ABIS.values()],
    folder = "frit",
    libraries = [
        "dnnl",
        "onnx",
        "onnx_proto",
        "protobuf",
    ],
)

genrule(
    name = "metadata",
    srcs = ["METADATA.in"],
    outs = ["frit.dist-info/METADATA"],
    cmd = "sed s/@VERSION@/%s/ $< >$@" % VERSION,
)

filegroup(
    name = "package",
    srcs = glob([
        "frit/**/*.py",
        "frit/*.pyi",
        "frit.dist-info/*",
    ]) + [
        "frit/py.typed",
        ":isolated",
        ":metadata",
    ],
)

# With this in its `data`, a Python test or binary can import frit.
filegroup(
    name = "python",
    srcs = [":package"],
    visibility = ["//visibility:public"],
)

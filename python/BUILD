load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library")

package(default_visibility = ["//:shells"])

frit_cc_library(
    name = "binding",
    srcs = [
        "extension/arrays.cc",
        "extension/building.cc",
        "extension/files.cc",
    ],
    hdrs = [
        "extension/arrays.h",
        "extension/binding.h",
        "extension/building.h",
        "extension/files.h",
    ],
    deps = [
        "//frontend:program",
        "//frontend/import:default_dtype",
        "//ir/io",
        "//ir/io:reading",
        "//ir/io:tensor_files",
        "//ir/process",
        "@dlpack",
        "@python_headers",
    ],
)

# It exports only its entry, so that it cannot clash with the libraries of other packages.
frit_cc_binary(
    name = "extension.so",
    srcs = ["extension/module.cc"],
    linkopts = ["-Wl,--version-script=$(location extension/exports.lds)"],
    linkshared = True,
    deps = [
        "extension/exports.lds",
        ":binding",
        "//compiler:compiled_file",
        "//frontend/import:load",
        "//frontend/import/pt2:pytree",
        "//ir/io",
        "//ir/io:reading",
        "//ir/text",
        "//tools:components",
        "//training",
    ],
)

genrule(
    name = "isolated",
    srcs = [":extension.so"],
    outs = ["frit/_native.abi3.so"] + [
        "frit/lib/lib%s-frit.so" % name
        for name in [
            "dnnl",
            "onnx",
            "onnx_proto",
            "protobuf",
        ]
    ],
    cmd = "$$(readlink -f $(location @frit_build_env//:python)) $(location //release:private_libraries.py) " +
          "$< $(RULEDIR)/frit/_native.abi3.so $(RULEDIR)/frit/lib",
    tools = [
        "//release:private_libraries.py",
        "@frit_build_env//:python",
    ],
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
    ],
)

# With this in its `data`, a Python test or binary can import frit.
filegroup(
    name = "python",
    srcs = [":package"],
    visibility = ["//visibility:public"],
)

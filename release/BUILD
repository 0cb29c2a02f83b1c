load("//build_defs:rules.bzl", "frit_cc_binary", "frit_py_test")
load(":include_tree.bzl", "include_tree")
load(":stable_headers.bzl", "STABLE_HEADERS")

exports_files(
    ["private_libraries.py"],
    visibility = ["//python:__pkg__"],
)

# The archive's library.
frit_cc_binary(
    name = "libfrit.so.0",
    linkopts = [
        "-Wl,-soname,libfrit.so.0",
        # Keeps all of Frit, although nothing here calls it.
        "-Wl,--undefined-glob=_ZN4frit*",
    ],
    linkshared = True,
    deps = [
        "//compiler",
        "//frontend:builder",
        "//tools:components",
        "//training",
    ],
)

# The archive's include/frit. A target that depends only on this sees what the archive's user sees.
include_tree(
    name = "headers",
    headers = STABLE_HEADERS,
    libraries = [
        "//backends/xpu:backend",
        "//compiler",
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

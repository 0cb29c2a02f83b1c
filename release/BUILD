load("//build_defs:rules.bzl", "frit_cc_binary")

exports_files(
    ["private_libraries.py"],
    visibility = ["//python:__pkg__"],
)

# The archive's library.
frit_cc_binary(
    name = "libfrit.so.0",
    srcs = ["public.cc"],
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

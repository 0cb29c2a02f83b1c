load(":precompiled_header.bzl", "precompiled_header")

exports_files(["run_python.sh"])

precompiled_header(
    name = "precompiled",
    header = "common_headers.h",
    variants = [
        "-O2",
        "-O1",
        "-O0 -U_FORTIFY_SOURCE",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//third_party:absl",
        "@com_google_googletest//:gtest",
    ],
)

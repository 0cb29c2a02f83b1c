load(":clang_tidy.bzl", "clang_precompiled_header")
load(":precompiled_header.bzl", "precompiled_header")

exports_files([
    "private_libraries.py",
    "run_python.sh",
])

config_setting(
    name = "clang",
    flag_values = {"@bazel_tools//tools/cpp:compiler": "clang"},
    visibility = ["//:__subpackages__"],
)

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

[
    clang_precompiled_header(
        name = name,
        copts = copts,
        header = "common_headers.h",
        # Only --config=tidy needs them, and the linters' environment.
        tags = ["manual"],
        visibility = ["//:__subpackages__"],
        deps = [
            "//third_party:absl",
            "@com_google_googletest//:gtest",
        ],
    )
    for name, copts in [
        (
            "tidy_headers",
            ["-DFRIT_WITHOUT_GMOCK"],
        ),
        ("tidy_test_headers", []),
    ]
]

load("//build_defs:rules.bzl", "frit_cc_binary", "frit_py_test")

# As the archive's user builds a plugin: with the stable headers alone, and with -lfrit.
[
    frit_cc_binary(
        name = name,
        srcs = [
            source,
            "//release:libfrit.so.0",
        ],
        linkshared = True,
        deps = ["//release:headers"] + deps,
    )
    for name, source, deps in [
        ("squared_relu.so", "//examples/extension:squared_relu.cc", []),
        (
            "faulty.so",
            "faulty.cc",
            ["@com_github_gflags_gflags//:gflags"],
        ),
    ]
]

frit_py_test(
    name = "plugins_test",
    srcs = ["plugins_test.py"],
    data = [
        ":faulty.so",
        ":squared_relu.so",
        "//examples/extension:frit",
        "//examples/extension:model.frit",
        "//release:frit",
        "//tools:frit",
    ],
)

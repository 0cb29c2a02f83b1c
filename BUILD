exports_files([".clang-tidy"])

# A layer's targets are visible to that layer and to those after it in this list:
# ir, runtime, frontend, hlir, passes, backends, compiler, and then the shells around the library.

package_group(
    name = "shells",
    packages = [
        "//benchmarks/...",
        "//docs/...",
        "//python/...",
        "//release/...",
        "//tests/...",
        "//tools/...",
        "//training/...",
    ],
)

[
    package_group(
        name = "from_" + layer,
        includes = [above],
        packages = ["//%s/..." % layer],
    )
    for layer, above in [
        ("compiler", ":shells"),
        ("backends", ":from_compiler"),
        ("passes", ":from_backends"),
        ("hlir", ":from_passes"),
        ("frontend", ":from_hlir"),
        ("runtime", ":from_frontend"),
        ("ir", ":from_runtime"),
    ]
]

load("//build_defs:layers.bzl", "LAYERS")

exports_files([
    ".clang-tidy",
    "README.md",
])

# A target that is not public is visible to its own layer and to those above it. Visibility cannot
# hold public targets to that order, so //tests/layers checks every dependency.

package_group(
    name = "shells",
    packages = [
        "//benchmarks/...",
        "//docs/...",
        "//tests/...",
    ] + ["//%s/..." % layer for layer in LAYERS[LAYERS.index("training"):]],
)

[
    package_group(
        name = "from_" + layer,
        includes = [":shells"],
        packages = ["//%s/..." % above for above in LAYERS[position:]],
    )
    for position, layer in enumerate(LAYERS[:LAYERS.index("training")])
]

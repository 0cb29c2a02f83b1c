load("//build_defs:layers.bzl", "LAYERS")
load("//build_defs:rules.bzl", "frit_py_test")
load(":dependencies.bzl", "dependencies")

# Everything that ships.
dependencies(
    name = "dependencies",
    roots = [
        "//backends/cpu:runtime",
        "//python",
        "//release:frit",
        "//release:libfrit.so.0",
        "//tools:frit",
    ],
)

frit_py_test(
    name = "layers_test",
    size = "small",
    srcs = ["layers_test.py"],
    data = [
        "rules.py",
        ":dependencies",
        "//docs:architecture.md",
    ],
    env = {"FRIT_LAYERS": " ".join(LAYERS)},
)

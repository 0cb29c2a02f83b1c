load("//build_defs:rules.bzl", "frit_py_test")

package(default_visibility = ["//tests:__subpackages__"])

_DATA = [
    "aliasing_programs.py",
    "conftest.py",
    "data_parallel.py",
    "//python",
]

_SUITES = {
    "aliasing_test": ["aliasing_test.py"],
    "assumptions_test": ["assumptions_test.py"],
    "module_training_test": [
        "module_training_test.py",
        "varying_batches_test.py",
    ],
    "package_test": [
        "model_test.py",
        "trainer_test.py",
    ],
    "torch_compile_test": ["torch_compile_test.py"],
}

[
    frit_py_test(
        name = name,
        timeout = "long",
        srcs = srcs,
        data = _DATA,
    )
    for name, srcs in _SUITES.items()
]

frit_py_test(
    name = "generation_test",
    timeout = "long",
    srcs = ["generation_test.py"],
    data = _DATA + ["//examples/generate:greedy"],
)

frit_py_test(
    name = "whole_models_test",
    timeout = "long",
    srcs = [
        "complex_test.py",
        "data_shapes_test.py",
        "missing_ops_test.py",
    ],
    data = _DATA,
)

frit_py_test(
    name = "quantization_test",
    srcs = ["quantization_test.py"],
    data = _DATA + ["//tests:harness"],
)

# Only .ci/extended runs the rest.

frit_py_test(
    name = "long_aliasing_test",
    timeout = "eternal",
    srcs = ["aliasing_test.py"],
    data = _DATA,
    env = {"FRIT_ALIASING_SEEDS": "100:500"},
    tags = ["manual"],
)

[
    frit_py_test(
        name = "torch_%s_test" % version,
        timeout = "eternal",
        srcs = [src for srcs in _SUITES.values() for src in srcs],
        data = _DATA,
        python = "@frit_torch_%s_env//:python" % version,
        tags = ["manual"],
    )
    for version in [
        "oldest",
        "newest",
    ]
]

load("//build_defs:rules.bzl", "frit_py_test")

package(default_visibility = ["//tests:__subpackages__"])

frit_py_test(
    name = "package_test",
    timeout = "long",
    srcs = [
        "model_test.py",
        "trainer_test.py",
    ],
    data = ["//python"],
)

frit_py_test(
    name = "torch_compile_test",
    timeout = "long",
    srcs = ["torch_compile_test.py"],
    data = [
        "data_parallel.py",
        "//python",
    ],
)

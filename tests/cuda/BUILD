load("//build_defs:rules.bzl", "frit_cc_test")

package(default_visibility = ["//:from_backends"])

_CASES = [
    "//backends/cuda:kernels_test_cases",
    "//tests:every_target_cases",
]

frit_cc_test(
    name = "emulated_test",
    deps = _CASES + ["//backends/cuda/emulation"],
)

frit_cc_test(
    name = "gpu_test",
    env_inherit = ["FRIT_REQUIRE_GPU"],
    tags = ["requires-gpu"],
    deps = _CASES + ["//backends/cuda/driver:requires_gpu"],
)

load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_test", "frit_py_test")

frit_cc_test(
    name = "check_test",
    size = "small",
    srcs = ["check_test.cc"],
    deps = [
        "//backends:reference_kernel",
        "//backends/cpu",
        "//frontend/ops",
        "//passes:pass",
        "//tests:targets",
    ],
)

# The command, with passes that plant faults.
frit_cc_binary(
    name = "frit_planted",
    testonly = True,
    srcs = ["planted_faults.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//hlir:backend",
        "//passes:pass",
        "//tools:components",
        "//tools:main",
    ],
)

frit_py_test(
    name = "training_test",
    srcs = ["training_test.py"],
    data = [":frit_planted"],
)

load("//build_defs:rules.bzl", "frit_py_test")

frit_py_test(
    name = "training_test",
    timeout = "long",
    srcs = ["training_test.py"],
    data = ["//tests:harness"],
)

frit_py_test(
    name = "fine_tuning_test",
    timeout = "long",
    srcs = [
        "fine_tuning_test.py",
        "memory_test.py",
    ],
    data = [
        "jobs.py",
        "//python",
        "//tests:harness",
    ],
)

frit_py_test(
    name = "ranks_test",
    timeout = "long",
    srcs = ["ranks_test.py"],
    data = [
        "jobs.py",
        "rank_script.py",
        "//python",
        "//tests:harness",
        "//tests:targets_test",
        "@frit_mpi_env//:mpirun",
    ],
    env = {"MPIRUN": "$(rootpath @frit_mpi_env//:mpirun)"},
)

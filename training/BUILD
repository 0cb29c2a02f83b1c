load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

frit_cc_library(
    name = "training",
    srcs = [
        "checkpoint.cc",
        "chunked_loss.cc",
        "data_parallel.cc",
        "editing.cc",
        "evaluation.cc",
        "frozen_weights.cc",
        "handover.cc",
        "optimizers.cc",
        "outputs.cc",
        "parameters.cc",
        "settings.cc",
        "step.cc",
        "together.cc",
        "trainer.cc",
    ],
    hdrs = [
        "chunked_loss.h",
        "data_parallel.h",
        "editing.h",
        "evaluation.h",
        "frozen_weights.h",
        "handover.h",
        "optimizers.h",
        "outputs.h",
        "parameters.h",
        "ranks.h",
        "schedule.h",
        "settings.h",
        "step.h",
        "together.h",
        "trainer.h",
    ],
    implementation_deps = [
        "//frontend:barrier",
        "//frontend/collectives",
        "//ir/process",
        "//runtime:mpi_group",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//compiler",
        "//compiler:create_model",
        "//frontend:program",
        "//frontend/autodiff",
        "//hlir:backend",
        "//passes",
        "//passes:pass",
        "//runtime:process_group",
    ],
)

frit_cc_library(
    name = "batches",
    srcs = [
        "batches.cc",
        "shards.cc",
    ],
    hdrs = [
        "batches.h",
        "shards.h",
    ],
    visibility = ["//:shells"],
    deps = [
        "//ir/io:tensor_files",
        "//runtime",
    ],
)

frit_cc_test(
    name = "backward_mark_test",
    size = "small",
    srcs = ["backward_mark_test.cc"],
    deps = [
        ":training",
        "//backends/cpu",
        "//frontend/autodiff",
        "//ir/text",
        "//passes",
    ],
)

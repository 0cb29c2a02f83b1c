load("//build_defs:rules.bzl", "frit_cc_library", "frit_cc_test")

frit_cc_library(
    name = "training",
    srcs = [
        "handover.cc",
        "settings.cc",
        "step.cc",
        "trainer.cc",
    ],
    hdrs = [
        "handover.h",
        "schedule.h",
        "settings.h",
        "step.h",
        "trainer.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        "//compiler",
        "//compiler:create_model",
        "//frontend:program",
        "//frontend/autodiff",
        "//hlir:backend",
        "//passes",
        "//passes:pass",
    ],
)

frit_cc_library(
    name = "batches",
    srcs = ["batches.cc"],
    hdrs = ["batches.h"],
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

load("//build_defs:rules.bzl", "frit_cc_library")

package(default_visibility = ["//:from_compiler"])

frit_cc_library(
    name = "compiler",
    srcs = [
        "calibration.cc",
        "compile.cc",
        "file_writer.cc",
        "stages.cc",
    ],
    hdrs = [
        "compile.h",
        "file_writer.h",
        "stages.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiled_file",
        "//compiler/check",
        "//compiler/fritx:recorder",
        "//compiler/plan",
        "//frontend/attention",
        "//hlir:kernel_cache",
        "//passes",
        "//runtime",
    ],
    alwayslink = True,
)

frit_cc_library(
    name = "create_model",
    srcs = [
        "create_model.cc",
        "variants/compiling_model.cc",
        "variants/importing.cc",
        "variants/saving.cc",
    ],
    hdrs = [
        "create_model.h",
        "variants/compiling_model.h",
        "variants/importing.h",
        "variants/saving.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiler",
        ":model",
        "//frontend/import:load",
    ],
)

# Runs a model, and links no pass.
frit_cc_library(
    name = "model",
    srcs = [
        "model.cc",
        "variants/binding.cc",
        "variants/call_pattern.cc",
        "variants/model_core.cc",
        "variants/staged_run.cc",
        "variants/stored_model.cc",
        "variants/turns.cc",
        "variants/variant.cc",
    ],
    hdrs = [
        "model.h",
        "variants/binding.h",
        "variants/call_pattern.h",
        "variants/model_core.h",
        "variants/session_internals.h",
        "variants/staged_run.h",
        "variants/stand_in.h",
        "variants/turns.h",
        "variants/variant.h",
    ],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        ":compiled_file",
        "//ir",
        "//runtime",
    ],
)

# Loads .fritx files, and links no pass.
frit_cc_library(
    name = "compiled_file",
    srcs = ["compiled_file.cc"],
    hdrs = ["compiled_file.h"],
    implementation_deps = ["//ir/process"],
    visibility = ["//visibility:public"],
    deps = [
        "//compiler/fritx:loaded_file",
        "//runtime",
    ],
)

# For the loader, which :compiled_file calls.
frit_cc_library(
    name = "compiled_file_header",
    hdrs = ["compiled_file.h"],
    deps = ["//runtime"],
)

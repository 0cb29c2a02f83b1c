load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_py_test")
load("//build_defs:version.bzl", "VERSION")
load(":exports.bzl", "EXPORTS_SCRIPT", "EXPORT_FRIT", "KEEP_ALL_OF_FRIT")

package(default_visibility = ["//:shells"])

# The commands and their `main`, for a binary that chooses its own backends, importers and passes.
frit_cc_library(
    name = "main",
    srcs = [
        "bench.cc",
        "call.cc",
        "check.cc",
        "compile.cc",
        "main.cc",
        "model.cc",
        "ops.cc",
        "opt.cc",
        "outputs.cc",
        "passes.cc",
        "plugins.cc",
        "reduce.cc",
        "report/groups.cc",
        "report/passes.cc",
        "report/report.cc",
        "report/shapes.cc",
        "run.cc",
        "shrinking.cc",
        "stop_signals.cc",
        "train.cc",
        "train_flags.cc",
    ],
    hdrs = [
        "call.h",
        "command.h",
        "model.h",
        "outputs.h",
        "plugins.h",
        "report/groups.h",
        "report/page.h",
        "report/passes.h",
        "report/shapes.h",
        "shrinking.h",
        "stop_signals.h",
        "timing.h",
        "train_flags.h",
    ],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        ":shapes_text",
        ":single_use_entry",
        ":version",
        "//compiler",
        "//compiler:create_model",
        "//compiler:model",
        "//compiler/check",
        "//compiler/fritx:loaded_file",
        "//compiler/plan",
        "//frontend/import:load",
        "//hlir/kernel",
        "//ir/io",
        "//ir/io:reading",
        "//ir/io:tensor_files",
        "//ir/io:writing",
        "//ir/process",
        "//ir/proto",
        "//ir/reference:compare",
        "//ir/text",
        "//passes:flags",
        "//training",
        "//training:batches",
        "@com_github_gflags_gflags//:gflags",
        "@nlohmann_json//:json",
    ],
)

frit_cc_library(
    name = "shapes_text",
    srcs = ["shapes_text.cc"],
    hdrs = ["shapes_text.h"],
    deps = ["//compiler:model"],
)

frit_cc_library(
    name = "single_use_entry",
    srcs = ["single_use_entry.cc"],
    hdrs = ["single_use_entry.h"],
    deps = ["//compiler:create_model"],
)

genrule(
    name = "page",
    srcs = ["report/page.html"],
    outs = ["report/page.h"],
    cmd = """(echo -n 'inline constexpr char kPage[] = R"page('; cat $<; echo ')page";') >$@""",
)

frit_cc_library(
    name = "version",
    hdrs = ["version.h"],
)

genrule(
    name = "version_header",
    outs = ["version.h"],
    cmd = """printf '#pragma once\\nnamespace frit { inline constexpr char kVersion[] = "%s"; }\\n' >$@""" % VERSION,
)

# Hides every symbol but Frit's and a Python module's entry, so that LLVM's cannot clash with another
# copy in the process. A program or a plugin that links these symbols records their version.
genrule(
    name = "exports",
    outs = ["exports.lds"],
    cmd = "echo 'FRIT_%s { global: *4frit*; PyInit_*; local: *; };' >$@" % VERSION,
)

# The backends and importers of the command, the Python package and the released library.
frit_cc_library(
    name = "components",
    deps = [
        "//backends/cpu",
        "//backends/interpreter",
        "//backends/xpu",
        "//frontend/import:proto",
        "//frontend/import:text",
        "//frontend/import/onnx",
        "//frontend/import/pt2",
    ] + select({
        "@cuda//:found": ["//backends/cuda"],
        "//conditions:default": [],
    }),
)

# The contents of the archive's libfrit, which is all that a plugin may call.
frit_cc_library(
    name = "library",
    deps = [
        ":components",
        "//compiler:create_model",
        "//frontend:builder",
        "//hlir/kernel",
        "//training",
    ],
)

frit_cc_binary(
    name = "frit",
    additional_linker_inputs = [EXPORTS_SCRIPT],
    # It takes libfrit's name and exports its symbols, so a plugin binds to it and loads no second
    # copy of Frit. That needs the linker of Frit's own build, which another workspace may lack.
    linkopts = EXPORT_FRIT + KEEP_ALL_OF_FRIT + [
        "-Wl,--export-dynamic,-soname,libfrit.so.0",
    ] if repository_name() == "@" else [],
    visibility = ["//visibility:public"],
    deps = [
        ":library",
        ":main",
    ],
)

# For machines that need no CPU target, and so neither LLVM nor oneDNN.
frit_cc_binary(
    name = "frit_cuda",
    deps = [
        ":main",
        "//backends/cuda",
        "//backends/interpreter",
        "//frontend/import:proto",
        "//frontend/import:text",
        "//frontend/import/pt2",
    ],
)

frit_py_test(
    name = "frit_test",
    srcs = ["frit_test.py"],
    data = [
        ":frit",
        "//examples:transformer_block.frit",
        "//python:metadata",
    ],
)

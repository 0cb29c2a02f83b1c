load("//build_defs:rules.bzl", "frit_cc_binary", "frit_cc_library", "frit_py_test")

package(default_visibility = ["//:shells"])

# The commands and their `main`, for a binary that chooses its own backends, importers and passes.
frit_cc_library(
    name = "main",
    srcs = [
        "bench.cc",
        "check.cc",
        "compile.cc",
        "main.cc",
        "model.cc",
        "ops.cc",
        "opt.cc",
        "outputs.cc",
        "passes.cc",
        "reduce.cc",
        "report/groups.cc",
        "report/passes.cc",
        "report/report.cc",
        "run.cc",
        "shrinking.cc",
        "stop_signals.cc",
        "train.cc",
    ],
    hdrs = [
        "command.h",
        "model.h",
        "outputs.h",
        "report/groups.h",
        "report/page.h",
        "report/passes.h",
        "shrinking.h",
        "stop_signals.h",
        "timing.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//compiler",
        "//compiler:compiled_file",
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

genrule(
    name = "page",
    srcs = ["report/page.html"],
    outs = ["report/page.h"],
    cmd = """(echo -n 'inline constexpr char kPage[] = R"page('; cat $<; echo ')page";') >$@""",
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

frit_cc_binary(
    name = "frit",
    visibility = ["//visibility:public"],
    deps = [
        ":components",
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
    ],
)

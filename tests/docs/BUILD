load("//build_defs:rules.bzl", "frit_cc_test", "frit_py_test")

exports_files(["blocks.py"])

filegroup(
    name = "pages",
    srcs = [
        "//:README.md",
        "//docs:pages",
        "//examples:pretrained/README.md",
        "//examples/embedding:README.md",
        "//examples/extension:README.md",
    ],
)

genrule(
    name = "extract",
    srcs = [
        "cpp_test.cc",
        ":pages",
    ],
    outs = [
        "cuda_device_tensors.cc",
        "library.cc",
        "ops_adding_a_composite.cc",
        "ops_building_a_program_in_cpp.cc",
        "ops_typed_views.cc",
        "passes_patterns_as_text.cc",
        "passes_writing_a_pass.cc",
        "training_from_cpp.cc",
    ],
    cmd = "$$(readlink -f $(location @frit_build_env//:python)) $(location blocks.py) $(RULEDIR) $(locations :pages)",
    tools = [
        "blocks.py",
        "@frit_build_env//:python",
    ],
)

# Each block is compiled alone, as a user of the archive would compile it: against the stable
# headers only, and without the precompiled ones, which would hide a missing #include.
cc_library(
    name = "snippets",
    testonly = True,
    srcs = [":extract"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
        "-Wall",
        "-Werror",
    ],
    linkstatic = True,
    deps = ["//release:headers"],
    alwayslink = True,
)

frit_cc_test(
    name = "cpp_test",
    size = "small",
    srcs = ["cpp_test.cc"],
    deps = [
        ":snippets",
        "//backends/cpu",
        "//compiler:create_model",
        "//frontend:builder",
        "//frontend/autodiff",
        "//frontend/import:text",
        "//ir/io",
        "//tests:targets",
        "//training",
    ],
)

frit_py_test(
    name = "python_and_shell_test",
    srcs = ["python_and_shell_test.py"],
    data = [
        "blocks.py",
        ":pages",
        "//examples/extension:frit",
        "//examples/extension:model.frit",
        "//python",
        "//tests:harness",
    ],
)

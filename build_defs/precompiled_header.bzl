"""Precompiles a header for g++, which Bazel's own C++ rules cannot do."""

def _precompiled_header_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )

    # For `-include FILE`, g++ takes whichever file in FILE.gch/ was made with matching flags. If
    # there is none, it reads FILE itself.
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.symlink(output = header, target_file = ctx.file.header)
    variants = []
    for flags in ctx.attr.variants if "clang" not in toolchain.compiler else []:
        variant = ctx.actions.declare_file("%s.gch/%d" % (header.basename, len(variants)))
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + flags.split(" "),
            source_file = header.path,
            output_file = variant.path,
            system_include_directories = context.system_includes,
            use_pic = True,
        )
        action = dict(feature_configuration = features, action_name = "c++-compile")
        ctx.actions.run(
            executable = cc_common.get_tool_for_action(**action),
            arguments = ["-xc++-header"] + cc_common.get_memory_inefficient_command_line(variables = variables, **action),
            inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
            outputs = [variant],
            mnemonic = "PrecompileHeader",
            use_default_shell_env = True,
        )
        variants.append(variant)
    return [CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset([header] + variants, transitive = [context.headers]),
        system_includes = context.system_includes,
    ))]

precompiled_header = rule(
    doc = "Sources that depend on it pass `-include $(BINDIR)/PACKAGE/NAME.h`.",
    implementation = _precompiled_header_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "header": attr.label(allow_single_file = True),
        "variants": attr.string_list(doc = "For each way that sources are compiled, its extra flags."),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
)

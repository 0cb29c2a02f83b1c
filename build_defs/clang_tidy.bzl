"""Runs clang-tidy as build actions, so that Bazel caches the result for each file."""

# The first argument is clang-tidy. Clang takes the standard library from the environment.
_IN_ENVIRONMENT = """
    tool="$(readlink -f "$1")"; prefix="${tool%/bin/*}"
    toolchain=(--target=x86_64-conda-linux-gnu --gcc-toolchain="$prefix"
        --sysroot="$prefix/x86_64-conda-linux-gnu/sysroot" -std=c++20 -DNDEBUG)
"""

def _clang_precompiled_header_impl(ctx):
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    flags = ctx.actions.args()
    flags.add_all([ctx.file._tool, ctx.file.header, "-o", output] + ctx.attr.copts)
    flags.add_all(context.system_includes, before_each = "-isystem")
    ctx.actions.run_shell(
        inputs = depset([ctx.file.header], transitive = [context.headers]),
        outputs = [output],
        tools = [ctx.file._tool],
        arguments = [flags],
        command = _IN_ENVIRONMENT + """
            "$prefix"/bin/clang-[0-9]* "${toolchain[@]}" -xc++-header -fpch-instantiate-templates \
                -Xclang -fno-pch-timestamp "${@:2}" """,
        # It holds absolute paths, so another checkout cannot use it.
        execution_requirements = {"no-cache": ""},
        mnemonic = "PrecompileHeader",
    )
    return [DefaultInfo(files = depset([output]))]

clang_precompiled_header = rule(
    doc = "Spares clang-tidy from parsing `header` for each source, which was over half of its time.",
    implementation = _clang_precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "header": attr.label(allow_single_file = True),
        "_tool": attr.label(default = "@frit_lint_env//:clang_tidy", allow_single_file = True),
    },
)

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    contexts = [target[CcInfo].compilation_context] + [
        dep[CcInfo].compilation_context
        for dep in getattr(ctx.rule.attr, "implementation_deps", [])
    ]
    context = cc_common.merge_compilation_contexts(compilation_contexts = contexts)
    flags = ctx.actions.args()
    copts = [flag for flag in getattr(ctx.rule.attr, "copts", []) if flag[:2] in ("-D", "-m")]
    flags.add_all(copts)

    # With --define=tidy_precompiled=no, it also finds a source that lacks an #include.
    precompiled = []
    if ctx.var.get("tidy_precompiled") != "no" and not any([flag[:2] == "-m" for flag in copts]):
        precompiled = ctx.files._test_headers if ctx.rule.attr.testonly else ctx.files._headers
        flags.add_all(precompiled, before_each = "-include-pch")
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.local_defines, format_each = "-D%s")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")

    stamps = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if source.extension != "cc" or not source.is_source:
            continue
        stamp = ctx.actions.declare_file("_tidy/%s/%s.ok" % (target.label.name, source.path))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config] + precompiled, transitive = [context.headers]),
            outputs = [stamp],
            tools = [ctx.file._tool],
            arguments = [ctx.file._tool.path, ctx.file._config.path, source.path, stamp.path, flags],
            command = _IN_ENVIRONMENT + """
                "$tool" --quiet --config-file="$2" "$3" -- "${toolchain[@]}" "${@:5}" >"$4" 2>&1 ||
                    { cat "$4"; exit 1; }""",
            mnemonic = "ClangTidy",
            progress_message = "clang-tidy " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_headers": attr.label(default = "//build_defs:tidy_headers"),
        "_test_headers": attr.label(default = "//build_defs:tidy_test_headers"),
        "_tool": attr.label(default = "@frit_lint_env//:clang_tidy", allow_single_file = True),
    },
)

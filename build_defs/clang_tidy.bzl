"""Runs clang-tidy as build actions, so that Bazel caches the result for each file."""

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    contexts = [target[CcInfo].compilation_context] + [
        dep[CcInfo].compilation_context
        for dep in getattr(ctx.rule.attr, "implementation_deps", [])
    ]
    context = cc_common.merge_compilation_contexts(compilation_contexts = contexts)
    flags = ctx.actions.args()
    flags.add_all(["-std=c++20", "-DNDEBUG"])
    flags.add_all([flag for flag in getattr(ctx.rule.attr, "copts", []) if flag[:2] in ("-D", "-m")])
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
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            tools = [ctx.file._tool],
            arguments = [ctx.file._tool.path, ctx.file._config.path, source.path, stamp.path, flags],
            command = """
                tool="$(readlink -f "$1")"; prefix="${tool%/bin/*}"
                "$tool" --quiet --config-file="$2" "$3" -- --target=x86_64-conda-linux-gnu \
                    --gcc-toolchain="$prefix" --sysroot="$prefix/x86_64-conda-linux-gnu/sysroot" \
                    "${@:5}" >"$4" 2>&1 || { cat "$4"; exit 1; }""",
            mnemonic = "ClangTidy",
            progress_message = "clang-tidy " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_tool": attr.label(default = "@frit_lint_env//:clang_tidy", allow_single_file = True),
    },
)

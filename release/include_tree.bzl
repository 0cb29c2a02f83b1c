"""Gathers chosen headers of Frit's libraries into one include folder."""

load("//build_defs:moved_headers.bzl", "MOVED_HEADERS")

def _include_tree_impl(ctx):
    # frit_cc_library offers each header, and each forwarding header, as .../frit/PATH.
    offered = {
        file.path.rpartition("/frit/")[2]: file
        for library in ctx.attr.libraries
        for file in library[CcInfo].compilation_context.headers.to_list()
        if "/_virtual_includes/" in file.path
    }
    old_paths = [MOVED_HEADERS[path] for path in ctx.attr.headers if path in MOVED_HEADERS]
    files = []
    for path in ctx.attr.headers + old_paths:
        if path not in offered:
            fail("none of `libraries` offers the header " + path)
        files.append(ctx.actions.declare_file("include/frit/" + path))
        ctx.actions.symlink(output = files[-1], target_file = offered[path])
    own = CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset(files),
        includes = depset([files[0].path.rpartition("/frit/")[0]]),
    ))
    return [
        DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files)),
        cc_common.merge_cc_infos(cc_infos = [own] + [dep[CcInfo] for dep in ctx.attr.deps]),
    ]

include_tree = rule(
    doc = "Writes include/frit/ in its package. A C++ target may depend on it, and links none of Frit.",
    implementation = _include_tree_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo], doc = "The outside libraries that the headers use."),
        "headers": attr.string_list(doc = "Their paths. One that has moved also gets its old path."),
        "libraries": attr.label_list(providers = [CcInfo], doc = "Where to find them."),
    },
)

"""Links the packages' binaries, which share one copy of Frit.

Bazel's own cc_shared_library would do, but it drops each dependency that is only linker options,
as all of third_party/ is.
"""

load("//build_defs:rules.bzl", "frit_cc_binary")
load("//tools:exports.bzl", "EXPORTS_SCRIPT", "EXPORT_FRIT", "KEEP_ALL_OF_FRIT")

def _linker_inputs(targets):
    merged = cc_common.merge_cc_infos(cc_infos = [target[CcInfo] for target in targets])
    return merged.linking_context.linker_inputs.to_list()

def _remaining_code_impl(ctx):
    elsewhere = {each.owner: True for each in _linker_inputs(ctx.attr.elsewhere) if each.libraries}
    remaining = [each for each in _linker_inputs(ctx.attr.deps) if each.owner not in elsewhere]
    inputs = depset(remaining, order = "topological")
    return [CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = inputs))]

_remaining_code = rule(
    doc = "What `deps` link, without the code that `elsewhere` links too.",
    implementation = _remaining_code_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "elsewhere": attr.label_list(providers = [CcInfo]),
    },
)

def shared_binary(name, deps, uses = {}, linkopts = [], **kwargs):
    """A cc_binary. `uses` maps each shared library that it loads to the target whose code that holds."""
    _remaining_code(name = name + "_code", deps = deps, elsewhere = uses.values())
    frit_cc_binary(
        name = name,
        srcs = uses.keys(),
        additional_linker_inputs = [EXPORTS_SCRIPT],
        linkopts = EXPORT_FRIT + linkopts,
        deps = [name + "_code"],
        **kwargs
    )

def shared_library(name, **kwargs):
    """A library of the archive, with all that its `deps` define in Frit's namespace."""
    shared_binary(
        name = name,
        linkopts = KEEP_ALL_OF_FRIT + [
            "-Wl,-soname," + name,
            # Drops unused code, refuses a missing symbol, and makes calls within the library direct.
            "-Wl,--gc-sections,-z,defs,-Bsymbolic-functions",
        ],
        linkshared = True,
        **kwargs
    )

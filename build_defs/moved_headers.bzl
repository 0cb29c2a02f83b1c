"""Released headers that have moved, and the files that keep their old include paths working."""

# From where each header is now to its released path.
MOVED_HEADERS = {
    "compiler/check/check.h": "backends/check.h",
    "compiler/compile.h": "backends/compile.h",
    "compiler/compiled_file.h": "backends/compiled_file.h",
    "ir/core/argument.h": "ir/argument.h",
    "ir/core/module.h": "ir/module.h",
    "ir/core/op.h": "ir/op.h",
    "ir/core/op_def.h": "ir/op_def.h",
    "ir/core/rewriter.h": "ir/rewriter.h",
    "ir/core/scalar_op.h": "ir/scalar_op.h",
    "ir/core/schema.h": "ir/schema.h",
    "ir/core/value.h": "ir/value.h",
    "ir/core/verifier.h": "ir/verifier.h",
    "ir/primitives/primitives.h": "ir/primitives.h",
    "ir/reference/compare.h": "ir/compare.h",
    "ir/reference/evaluate.h": "ir/evaluate.h",
    "ir/tensor/dtype.h": "ir/dtype.h",
    "ir/tensor/scalar.h": "ir/scalar.h",
    "ir/tensor/shape.h": "ir/shape.h",
    "ir/tensor/tensor.h": "ir/tensor.h",
}

def old_include_paths(name, hdrs):
    """The targets that forward to those of this package's `hdrs` which have moved: one, or none."""
    forwarders = []
    for header in hdrs:
        path = native.package_name() + "/" + header
        if path not in MOVED_HEADERS:
            continue
        forwarders.append("%s/%s" % (name, MOVED_HEADERS[path]))
        native.genrule(
            name = "%s_%d" % (name, len(forwarders)),
            outs = [forwarders[-1]],
            cmd = """printf '// This header has moved.\\n#include "frit/%s"\\n' >$@""" % path,
        )
    if not forwarders:
        return []
    native.cc_library(name = name, hdrs = forwarders, include_prefix = "frit", strip_include_prefix = name)
    return [name]

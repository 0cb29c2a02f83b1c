"""Writes docs/aten-ops.md:

bazel-bin/tools/frit ops | python3 tests/ops/ops_page.py >docs/aten-ops.md
"""

import collections
import re
import sys
import textwrap

# Of Core ATen, those that the importers handle with no op of their own.
IMPORTED = [
    "aten._fft_c2r.default",
    "aten._fft_r2c.default",
    "aten._local_scalar_dense.default",
    "aten.atan2.out",
    "aten.sym_is_contiguous.default",
    "aten.sym_numel.default",
    "aten.sym_size.int",
    "aten.sym_storage_offset.default",
    "aten.sym_stride.int",
]
REFUSED = {
    "aten.resize_.default": "It changes a tensor's storage, which no value describes.",
}

_START = """# ATen ops

`tests/ops/ops_page.py` generates this page from `frit ops`, which also prints each op's parameters.
[Ops](ops.md) has their meaning.

## Core ATen

Every op of PyTorch's Core ATen set is supported, except these:

| op | reason |
|---|---|
"""
_SUPPORTED = """
## Supported

A name alone is the default overload. A `.pt2` file may also use their in-place and `out=` forms,
and ATen's aliases for them. [Complex numbers](complex.md) has the transforms.
"""


def page(ops: str) -> str:
    overloads = collections.defaultdict(list)
    for name in sorted(
        re.findall(r"^aten\.([^(]+)\(", ops, re.MULTILINE) + [n[5:] for n in IMPORTED]
    ):
        symbol, overload = name.split(".")
        overloads[symbol].append(overload)
    by_letter = collections.defaultdict(list)
    for symbol in sorted(overloads, key=lambda symbol: symbol.strip("_").lower()):
        own = overloads[symbol]
        listed = symbol if own == ["default"] else f"{symbol}.{{{','.join(own)}}}"
        by_letter[symbol.strip("_")[0]].append(f"`{listed}`")
    return (
        _START
        + "".join(f"| `{name}` | {reason} |\n" for name, reason in REFUSED.items())
        + _SUPPORTED
        + "".join(f"\n{textwrap.fill(', '.join(names), 120)}\n" for names in by_letter.values())
    )


if __name__ == "__main__":
    print(page(sys.stdin.read()), end="")

"""The inputs whose strides or storage offset an exported program's result depends on.

The program holds for the example's. They matter to `as_strided`, and to a write on one side of a
`reshape` that is read on the other, since that gives a view for some strides and a copy for others.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from frit import _arrays
from frit._native import Error

Json = Any

_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}
# Each returns its operand itself if it has nothing to do.
_MAY_PASS_THROUGH = {
    *("alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout", "positive"),
    *("resolve_conj", "resolve_neg", "to", "type_as"),
}
_ALWAYS_ROW_MAJOR = {"addmm", "baddbmm", "bmm", "embedding", "linear", "matmul", "mm"}
_VIEWS = _VIEWS_OR_COPIES | {
    *("alias", "as_strided", "chunk", "detach", "diagonal", "expand", "expand_as", "movedim"),
    *("mT", "narrow", "numpy_T", "permute", "select", "slice", "split", "split_with_sizes"),
    *("squeeze", "swapaxes", "t", "transpose", "unbind", "unflatten", "unfold", "unsqueeze"),
    *("view", "view_as"),
}


@dataclasses.dataclass(frozen=True)
class Layout:
    """The layout of one input in the export's example."""

    position: int
    name: str
    shape: Sequence[int]
    strides: Sequence[int]
    # None if it does not matter.
    offset: int | None

    def check(self, value: Any) -> None:
        # Strides and offsets can change a result only for a torch tensor.
        if not _arrays.has_torch_tensor([value]) or value.dim() != len(self.shape):
            return
        wanted = self._strides_for(value.shape)
        pairs = zip(value.shape, value.stride(), wanted, strict=True)
        if value.numel() > 0 and any(size > 1 and a != b for size, a, b in pairs):
            self._refuse("strides", tuple(wanted), value.stride())
        if self.offset not in (None, value.storage_offset()):
            self._refuse("storage offset", self.offset, value.storage_offset())

    def _strides_for(self, shape: Sequence[int]) -> Sequence[int]:
        if list(shape) == self.shape:
            return self.strides
        strides, extent = [0] * len(shape), 1
        for axis in sorted(reversed(range(len(shape))), key=self.strides.__getitem__):
            strides[axis] = extent
            extent *= shape[axis]
        return strides

    def _refuse(self, what: str, wanted: object, given: object) -> None:
        raise Error(
            f"input '{self.name}' must have the {what} {wanted}, as when the model was exported, "
            f"and not {given}: the result depends on that"
        )


def _flattened(graph: Json, tensors: dict[str, Json]) -> Iterator[Json]:
    """The graph's nodes, with each subgraph inlined. Export keeps their names."""
    tensors |= graph["tensor_values"]
    for node in graph["nodes"]:
        subgraphs = [x["arg"]["as_graph"] for x in node["inputs"] if "as_graph" in x["arg"]]
        for subgraph in subgraphs:
            yield from _flattened(subgraph["graph"], tensors)
        if not subgraphs:
            yield node


def _names(arguments: Sequence[Json]) -> list[str]:
    lists = (x.get("as_tensors") or [x.get("as_tensor")] for x in arguments)
    return [tensor["name"] for tensors in lists for tensor in tensors if tensor]


def _example(number: Json) -> int:
    return int((number["as_expr"]["hint"] if "as_expr" in number else number)["as_int"])


def _written(symbol: str, arguments: dict[str, Json], operands: Sequence[str]) -> str | None:
    if "out" in arguments:
        return next(iter(_names([arguments["out"]])), None)
    is_in_place = symbol.startswith("__i") if symbol.startswith("__") else symbol.endswith("_")
    return operands[0] if is_in_place and symbol != "__invert__" else None


def _passes_through(symbol: str, arguments: dict[str, Json], dtypes: set[Any]) -> bool:
    copies = any(arguments.get(flag, {}).get("as_bool") for flag in ("train", "copy"))
    return symbol in _MAY_PASS_THROUGH and len(dtypes) == 1 and not copies


def layouts_that_matter(graph: Json, inputs: Sequence[str]) -> list[Layout]:
    tensors: dict[str, Json] = {}
    placeholders = set(_names(graph["inputs"]))
    # These record three things for each tensor: the tensor whose storage it may share, the nearest
    # one whose storage it shares whatever the strides are, and the inputs that decide its strides.
    owners: dict[str, str] = {}
    sure_owners: dict[str, str] = {}
    follows = {name: {name} for name in inputs}
    # For each owner: the tensors that may view it, and the inputs whose strides decide which do.
    viewers: dict[str, list[str]] = {}
    deciders: dict[str, set[str]] = {}
    # For each tensor, the inputs whose strides decide whether a write so far has reached it.
    in_doubt: dict[str, set[str]] = {}
    by_strides: set[str] = set()
    by_offset: set[str] = set()
    for node in _flattened(graph, tensors):
        symbol = node["target"].removeprefix("torch.ops.aten.").split(".")[0]
        arguments = {each["name"]: each["arg"] for each in node["inputs"]}
        if not (operands := _names([each["arg"] for each in node["inputs"]])):
            continue
        results = _names(node["outputs"])
        written = _written(symbol, arguments, operands)
        first = written or operands[0]
        owner, followed = owners.get(first, first), follows.get(first, set())
        if not symbol.startswith(("sym_size", "_assert_tensor_metadata")):
            by_strides.update(*(in_doubt.get(name, ()) for name in operands))
        if symbol.startswith(("as_strided", "sym_stride")):
            by_strides |= followed
        if symbol == "sym_storage_offset" or "as_none" not in arguments.get(
            "storage_offset", {"as_none"}
        ):
            by_offset.add(owner)
        for name in [owner, *viewers.get(owner, ())] if written and owner in deciders else ():
            if sure_owners.get(name, name) != sure_owners.get(first, first):
                in_doubt[name] = deciders[owner]
        dtypes = {tensors.get(name, {}).get("dtype") for name in [first, *results]}
        if written or symbol in _VIEWS or _passes_through(symbol, arguments, dtypes):
            may_copy = symbol in _VIEWS_OR_COPIES or "as_memory_format" in arguments.get(
                "memory_format", {}
            )
            if may_copy:
                deciders.setdefault(owner, set()).update(followed)
            viewers.setdefault(owner, []).extend(results)
            for result in results:
                owners[result], follows[result] = owner, followed
                sure_owners[result] = result if may_copy else sure_owners.get(first, first)
        elif symbol not in _ALWAYS_ROW_MAJOR:
            # Most ops keep their operands' order of axes.
            follows |= dict.fromkeys(results, set().union(*(follows.get(x, ()) for x in operands)))
    by_strides.update(*(in_doubt.get(x, ()) for x in [*placeholders, *_names(graph["outputs"])]))
    tensors = graph["tensor_values"]
    return [
        Layout(
            position,
            name,
            [_example(size) for size in tensors[name]["sizes"]],
            [_example(stride) for stride in tensors[name]["strides"]],
            _example(tensors[name]["storage_offset"]) if name in by_offset else None,
        )
        for position, name in enumerate(inputs)
        if name in by_strides or name in by_offset
    ]

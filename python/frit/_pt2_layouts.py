"""The inputs whose strides or storage offset an exported program's result depends on.

The program holds for the example's. They matter to `as_strided`, and to a write after a `reshape`,
which gives a view for some strides and a copy for others.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from frit import _arrays
from frit._native import Error

Json = Any

_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}
_VIEWS = _VIEWS_OR_COPIES | {
    *("alias", "as_strided", "chunk", "detach", "diagonal", "expand", "expand_as", "movedim"),
    *("mT", "narrow", "numpy_T", "permute", "select", "slice", "split", "split_with_sizes"),
    *("squeeze", "swapaxes", "t", "transpose", "unbind", "unflatten", "unfold", "unsqueeze"),
    *("view", "view_as"),
}


@dataclasses.dataclass(frozen=True)
class Layout:
    """That of one input in the export's example."""

    position: int
    name: str
    shape: Sequence[int]
    strides: Sequence[int]
    # None if it does not matter.
    offset: int | None

    def check(self, value: Any) -> None:
        # Only a torch tensor has a meaning that depends on these.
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
    """The nodes, with those of subgraphs in their holders' places. Export keeps their names."""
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


def layouts_that_matter(graph: Json, inputs: Sequence[str]) -> list[Layout]:
    tensors: dict[str, Json] = {}
    # For each tensor: the one whose storage it may have, and the inputs that its strides follow.
    owners: dict[str, str] = {}
    follows = {name: {name} for name in inputs}
    # For each owner: the inputs whose strides decide which tensors view it.
    deciders: dict[str, set[str]] = {}
    by_strides: set[str] = set()
    by_offset: set[str] = set()
    for node in _flattened(graph, tensors):
        symbol = node["target"].removeprefix("torch.ops.aten.").split(".")[0]
        arguments = {each["name"]: each["arg"] for each in node["inputs"]}
        if not (operands := _names([each["arg"] for each in node["inputs"]])):
            continue
        owner, followed = owners.get(operands[0], operands[0]), follows.get(operands[0], set())
        is_write = symbol.endswith("_") and not symbol.startswith("__")
        if symbol.startswith(("as_strided", "sym_stride")):
            by_strides |= followed
        if symbol == "sym_storage_offset" or "as_none" not in arguments.get(
            "storage_offset", {"as_none"}
        ):
            by_offset.add(owner)
        if symbol in _VIEWS_OR_COPIES:
            deciders.setdefault(owner, set()).update(followed)
        if is_write:
            by_strides |= deciders.get(owner, set())
        for result in _names(node["outputs"]):
            if is_write or symbol in _VIEWS:
                owners[result], follows[result] = owner, followed
            else:
                # An elementwise op keeps its operands' order of axes.
                sizes = tensors.get(result, {}).get("sizes")
                alike = [x for x in operands if tensors.get(x, {}).get("sizes") == sizes]
                follows[result] = set().union(*(follows.get(x, ()) for x in alike))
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

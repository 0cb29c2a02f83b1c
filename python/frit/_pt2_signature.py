"""The signature of `forward`, as a .pt2 file records it. Reading it needs no PyTorch."""

from __future__ import annotations

import collections
import functools
import json
import math
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

from frit import _arrays, _native
from frit._native import Error
from frit._pt2_layouts import layouts_that_matter
from frit._signature import Signature, Values, bind, check_names

Json = Any
_SEQUENCES = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "collections.deque": collections.deque,
}
_RETURN_TYPES = "torch.return_types."
_ABSENT = object()
_FLOAT_CODES = (6, 7, 8, 13)
_COMPLEX_CODES = (9, 10, 11)


class Record(dict[str, Any]):
    """Stands for one of the model's own classes. A field reads by attribute, key or position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


class Tree:
    """A container among a model's arguments or results, or a leaf if its `type` is None."""

    def __init__(self, node: Json) -> None:
        self.type, keys, children = node
        self.keys = json.loads(keys) if isinstance(keys, str) else keys
        self.children = [Tree(child) for child in children]
        self.size: int = sum(child.size for child in self.children) if self.type else 1
        self.build: Callable[[list[Any]], Any] = self._builder()

    @staticmethod
    def read(call: Json, spec_name: str, tuple_fields: Json) -> Tree:
        parsed = _native.parse_pytree(json.dumps(call), spec_name, json.dumps(tuple_fields))
        return Tree(json.loads(parsed))

    def _builder(self) -> Callable[[list[Any]], Any]:
        keys = self.keys
        if (self.type or "").startswith(_RETURN_TYPES):
            return functools.partial(_return_type, self.type.removeprefix(_RETURN_TYPES))
        if keys is None:
            return _SEQUENCES.get(self.type, tuple)
        if self.type == "collections.namedtuple":
            return collections.namedtuple("Outputs", keys, rename=True)._make  # type: ignore
        kind = dict if self.type.startswith(("builtins.", "collections.")) else Record
        return lambda items: kind(zip(keys, items, strict=True))

    def flatten(self, value: Any, place: str, leaves: list[Any]) -> None:
        if self.type is None:
            leaves.append(value)
        elif value is _ABSENT:
            leaves.extend([_ABSENT] * self.size)
        else:
            keys = self.keys or range(len(self.children))
            for key, child, item in zip(
                keys, self.children, self._items(value, place), strict=True
            ):
                child.flatten(item, f"{place}[{key!r}]" if child.type else "", leaves)

    def _items(self, value: Any, place: str) -> Sequence[Any]:
        keys, count = self.keys, len(self.children)
        if isinstance(value, Mapping):
            if keys is not None and value.keys() == set(keys):
                return [value[key] for key in keys]
        elif isinstance(value, list | tuple | collections.deque):
            if len(value) == count and (keys is None or self.type == "collections.namedtuple"):
                return value
        elif keys and all(hasattr(value, str(key)) for key in keys):
            return [getattr(value, key) for key in keys]
        wanted = f"{count} items" if keys is None else f"the keys {keys}"
        raise Error(f"input {place} must have {wanted}, as when the model was exported")

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        return self.build([child.unflatten(leaves) for child in self.children])


def _return_type(name: str, items: list[Any]) -> Any:
    """Builds a result such as that of `topk`. Only PyTorch knows its fields' names."""
    torch = sys.modules.get("torch")
    return (getattr(torch.return_types, name, tuple) if torch else tuple)(items)


def _case(union: Json) -> tuple[str, Json]:
    return next(iter(union.items()))


def _constant(union: Json) -> Any:
    kind, value = _case(union)
    return None if kind == "as_none" else float(value) if kind == "as_float" else value


class Pt2Signature(Signature):
    """Takes and returns the structures that the module did."""

    def __init__(self, model: Json) -> None:
        module = model["graph_module"]
        call = module["module_call_graph"][0]["signature"]
        fields = module.get("treespec_namedtuple_fields") or {}
        # Each leaf of the arguments by its name, with its value if that is compiled in.
        self._leaves: dict[str, Any] = {}
        specs = [_case(spec) for spec in module["signature"]["input_specs"]]
        for kind, spec in specs:
            if kind == "constant_input":
                self._leaves[spec["name"]] = _constant(spec["value"])
            elif kind == "user_input":
                argument = _case(spec["arg"])[1]
                if isinstance(argument, dict):
                    self._leaves[argument.get("name") or argument["as_name"]] = _ABSENT
                else:
                    self._leaves[f"constant_{len(self._leaves)}"] = _constant(spec["arg"])
        names = [name for name, constant in self._leaves.items() if constant is _ABSENT]
        graph = module["graph"]
        sizes = [graph["tensor_values"].get(name, {}).get("sizes") for name in names]
        is_symbolic = any(s is None or any("as_expr" in size for size in s) for s in sizes)
        super().__init__(names, is_symbolic)
        self.layouts = layouts_that_matter(graph, names)
        self.transient_buffers = frozenset(
            spec["buffer_name"]
            for kind, spec in specs
            if kind == "buffer" and not spec["persistent"]
        )
        self.custom_ops = frozenset(_custom_ops(graph))
        tensors = graph["tensor_values"]
        self._complex = {name for name in tensors if tensors[name]["dtype"] in _COMPLEX_CODES}
        self.complex_weights = frozenset(
            spec[f"{kind}_name"]
            for kind, spec in specs
            if kind in ("parameter", "buffer") and spec["arg"]["name"] in self._complex
        )

        args, kwargs = Tree.read(call, "in_spec", fields).children
        count = len(args.children)
        positional = (call.get("forward_arg_names") or [f"arg{i}" for i in range(count)])[:count]
        self._trees = args.children + kwargs.children
        self._parameters = [*positional, *(kwargs.keys or [])]
        # The file does not say in which order `forward` would take the keywords.
        self._positional = positional if len(kwargs.children) > 1 else self._parameters
        self._is_flat = len(names) == len(self._trees) and not any(t.type for t in self._trees)
        self._is_flat &= self._complex.isdisjoint(names)

        self._output_tree = Tree.read(call, "out_spec", fields)
        outputs = map(_case, module["signature"]["output_specs"])
        self._outputs = [
            spec["arg"] for kind, spec in outputs if kind != "token" and "mutation" not in kind
        ]
        self._has_only_real_tensors = all(
            "as_tensor" in output and output["as_tensor"]["name"] not in self._complex
            for output in self._outputs
        )
        self._kinds_matter = not (self._has_only_real_tensors and _has_only_floats(graph))

    @staticmethod
    def read(file: IO[bytes]) -> Pt2Signature:
        with zipfile.ZipFile(file) as archive:
            paths = (name.split("/") for name in archive.namelist())
            path = next(p for p in paths if p[1:2] == ["models"] and p[-1].endswith(".json"))
            return Pt2Signature(json.loads(archive.read("/".join(path))))

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Values:
        if self._is_flat and not kwargs and len(args) == len(self._positional) == len(self.names):
            return args
        if len(self._positional) < len(args) <= len(self._parameters):
            keywords = ", ".join(self._parameters[len(self._positional) :])
            raise Error(f"the model was exported with ({keywords}) as keywords: pass them by name")
        bound = bind(self._parameters, args, kwargs)
        check_names(self._parameters, bound, required=())
        leaves: list[Any] = []
        for name, tree in zip(self._parameters, self._trees, strict=True):
            tree.flatten(bound.get(name, _ABSENT), name, leaves)
        return self._without_constants(leaves)

    def order(self, inputs: Mapping[str, Any]) -> Values:
        check_names(list(self._leaves), inputs, required=())
        return self._without_constants([inputs.get(name, _ABSENT) for name in self._leaves])

    def _without_constants(self, leaves: list[Any]) -> list[Any]:
        values = []
        for (name, constant), leaf in zip(self._leaves.items(), leaves, strict=True):
            if constant is _ABSENT:
                if leaf is _ABSENT:
                    listed = ", ".join(self._parameters)
                    raise Error(f"input '{name}' is missing; the inputs are ({listed})")
                if name in self._complex and not _arrays.is_complex(leaf):
                    raise Error(f"input '{name}' must be complex")
                values.append(_arrays.as_pairs(leaf) if name in self._complex else leaf)
            elif leaf is not _ABSENT and not self._is_same(leaf, constant):
                raise Error(
                    f"input '{name}' must be {constant!r}, which is compiled into the model, "
                    f"and not {leaf!r}"
                )
        return values

    def result(self, outputs: list[Any]) -> Any:
        arrays = iter(outputs)
        if self._has_only_real_tensors:
            return self._output_tree.unflatten(arrays)
        return self._output_tree.unflatten(self._leaf(output, arrays) for output in self._outputs)

    def _leaf(self, output: Json, arrays: Iterator[Any]) -> Any:
        if "as_none" in output or "as_string" in output:
            return _constant(output)
        if "as_tensor" not in output:
            return next(arrays).item()
        is_complex = output["as_tensor"]["name"] in self._complex
        return _arrays.as_complex(next(arrays)) if is_complex else next(arrays)

    def changed_inputs(self, found: list[tuple[str, int]]) -> dict[int, int]:
        return {self.names.index(name): output for name, output in found}

    def _is_same(self, value: Any, constant: Any) -> bool:
        if getattr(value, "ndim", 0) > 0:
            return False
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(constant, int | float) or not isinstance(value, int | float):
            return bool(value == constant)
        if self._kinds_matter and _kind(value) is not _kind(constant):
            return False
        if value == constant == 0:
            return math.copysign(1, value) == math.copysign(1, constant)
        return value == constant or (value != value and constant != constant)


def _kind(number: float) -> type:
    return next(kind for kind in (bool, int, float) if isinstance(number, kind))


def _has_only_floats(graph: Json) -> bool:
    """In such a graph, no result's dtype depends on whether a number is 1, 1.0 or True."""
    inputs = ([_case(each["arg"])[0] for each in node["inputs"]] for node in graph["nodes"])
    return all(
        tensor["dtype"] in _FLOAT_CODES for tensor in graph["tensor_values"].values()
    ) and all(
        {"as_tensor", "as_tensors", "as_scalar_type"}.intersection(kinds)
        and "as_graph" not in kinds
        for kinds in inputs
    )


def _custom_ops(graph: Json) -> Iterator[str]:
    for node in graph["nodes"]:
        name = node["target"].removeprefix("torch.ops.")
        if name != node["target"] and not name.startswith(("aten.", "higher_order.")):
            yield name
        for each in node["inputs"]:
            if "as_graph" in each["arg"]:
                yield from _custom_ops(each["arg"]["as_graph"]["graph"])

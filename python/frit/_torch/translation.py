"""The nodes of an ATen graph as the ops of a Frit program."""

from __future__ import annotations

import dataclasses
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from frit import _arrays, _native
from frit._native import UnsupportedError
from frit._options import Options

aten = torch.ops.aten
DTYPES = {getattr(torch, name): dtype for dtype, name in _arrays.DTYPE_NAMES.items()}
NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
STRIDED = (aten.as_strided.default, aten.as_strided_scatter.default)


@dataclasses.dataclass
class Built:
    value: _native.Value
    dtype: str
    shape: list[int]


def _hint(size: torch.SymInt) -> int:
    if size.node.hint is not None:
        return int(size.node.hint)
    sizes, expression = size.node.shape_env, size.node.expr
    values = {
        s: 2 if sizes.is_unbacked_symint(s) else sizes.size_hint(s) for s in expression.free_symbols
    }
    return int(expression.xreplace(values))


def hints(sizes: Sequence[Any]) -> list[int]:
    """Each symbolic size as it was in the call that was traced, with 2 for what depends on data."""
    return [_hint(size) if isinstance(size, torch.SymInt) else size for size in sizes]


@dataclasses.dataclass(frozen=True)
class Compilation:
    """What all the regions of one graph share."""

    options: Options
    strict: bool
    # PyTorch's default dtype when the graph was traced.
    default_dtype: str


def storage_order(shape: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The axes from the outermost in memory to the innermost. None if there are gaps or repeats."""
    wide = sorted((a for a, size in enumerate(shape) if size != 1), key=lambda a: -strides[a])
    extent = 1
    for axis in reversed(wide):
        if strides[axis] != extent:
            return None
        extent *= shape[axis]
    others = iter(wide)
    return [axis if size == 1 else next(others) for axis, size in enumerate(shape)]


def axis_order(traced: torch.Tensor) -> list[int]:
    """From the outermost in memory to the innermost, even with gaps."""
    shape, strides = hints(traced.shape), hints(traced.stride())
    axes = range(len(shape))
    if any(stride == 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        return list(axes)
    return sorted(axes, key=lambda axis: (-strides[axis], shape[axis] == 1))


def traced_order(node: Node) -> list[int] | None:
    traced = node.meta["val"]
    return storage_order(hints(traced.shape), hints(traced.stride()))


def location_of(node: Node) -> str:
    frames = re.findall(r'File "(.*?)", line (\d+)', node.stack_trace or "")
    own = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    return ":".join(own[-1]) if own else f"node {node.name}"


def _tagged(argument: Any) -> tuple[str, Any]:
    if isinstance(argument, Built):
        return "value", argument.value
    if isinstance(argument, bool | int | float | str):
        return type(argument).__name__, argument
    if isinstance(argument, torch.dtype):
        return "dtype", DTYPES.get(argument, str(argument))
    if isinstance(argument, list | tuple):
        if any(item is None or isinstance(item, Built) for item in argument):
            return "values", [item and item.value for item in argument]
        return "floats" if any(isinstance(item, float) for item in argument) else "ints", argument
    # A value in Frit has no device, layout or memory format.
    if argument is None or isinstance(argument, torch.device | torch.layout | torch.memory_format):
        return "none", None
    raise UnsupportedError(f"it takes a {type(argument).__name__}")


class Translation:
    def __init__(self, default_dtype: str) -> None:
        self._default_dtype = default_dtype
        self.program = _native.new_program()
        # A node's `Built`, its number, or a list of those.
        self.results: dict[Node, Any] = {}

    def add_input(self, dtype: torch.dtype, shape: Sequence[int]) -> Built:
        return Built(*_native.add_input(self.program, DTYPES.get(dtype, str(dtype)), list(shape)))

    def add_constant(self, tensor: torch.Tensor) -> Built:
        return Built(*_native.add_constant(self.program, _native.view([tensor], ["a weight"])))

    def call(self, name: str, location: str = "", /, **arguments: Any) -> list[Built]:
        tagged = [(key, *_tagged(argument)) for key, argument in arguments.items()]
        results = _native.add_op(self.program, name, tagged, location, self._default_dtype)
        return [Built(*built) for built in results]

    def permuted(self, x: Built, order: Sequence[int], inverse: bool = False) -> Built:
        axes = sorted(range(len(order)), key=order.__getitem__) if inverse else list(order)
        return x if axes == sorted(axes) else self.call("transpose", x=x, axes=axes)[0]

    def add_node(self, node: Node) -> None:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self.results.__getitem__)
        self.results[node] = self._result_of(node, args, kwargs)

    def _result_of(self, node: Node, args: Any, kwargs: Any) -> Any:
        op = node.target
        if op is operator.getitem:
            if args[1] >= len(args[0]):
                raise UnsupportedError(f"its result {args[1]} is not supported")
            return args[0][args[1]]
        if op is aten.sym_size.int:
            return args[0].shape[args[1]]
        if op is aten.sym_numel.default:
            return torch.Size(args[0].shape).numel()
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        names = (parameter.name for parameter in op._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if arguments.get("generator") is not None:
            raise UnsupportedError("it draws from a generator of PyTorch's")
        if op in STRIDED:
            return self._strided(node, arguments)
        results = self.call(str(op), location_of(node), **arguments)
        return results[0] if isinstance(node.meta.get("val"), torch.Tensor) else results

    def _strided(self, node: Node, arguments: dict[str, Any]) -> Built:
        """Strides count in the storage, of which `self` must be a dense part."""
        base, order = arguments["self"], traced_order(node.args[0])
        start = node.args[0].meta["val"].storage_offset()
        if order is None:
            raise UnsupportedError("its operand has gaps in its storage")
        if arguments.get("storage_offset") is not None:
            if not isinstance(start, int) and hints([start]) != [0]:
                raise UnsupportedError("its operand's storage offset is symbolic")
            arguments["storage_offset"] -= hints([start])[0]
        stored = self.permuted(base, order)
        flat = self.call("aten.ravel.default", self=stored)[0]
        result = self.call(str(node.target), location_of(node), **arguments | {"self": flat})[0]
        if node.target is aten.as_strided.default:
            return result
        return self.permuted(self.call("reshape", x=result, shape=stored.shape)[0], order, True)

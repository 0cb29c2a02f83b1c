"""The nodes of an ATen graph as the steps from which the extension builds Frit's programs."""

from __future__ import annotations

import dataclasses
import functools
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from frit import _arrays, _gpus, _native
from frit._native import UnsupportedError
from frit._options import Options

aten = torch.ops.aten
DTYPES = {getattr(torch, name): dtype for dtype, name in _arrays.DTYPE_NAMES.items()}
NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
STRIDED = (aten.as_strided.default, aten.as_strided_scatter.default)
SIZE_READS = (aten.sym_size.int, aten.sym_numel.default)


class Slot(NamedTuple):
    """A result: the number of its input or step, with the inputs first, and its position there."""

    step: int
    position: int = 0


class NumberSlot(Slot):
    __slots__ = ()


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
    # Where the results of the nodes that Frit takes are.
    device: torch.device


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


def is_complex(node: Node) -> bool:
    traced = node.meta.get("val")
    return isinstance(traced, torch.Tensor) and traced.is_complex()


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)


def traced_order(node: Node) -> list[int] | None:
    traced = node.meta["val"]
    return storage_order(hints(traced.shape), hints(traced.stride()))


@functools.lru_cache(1024)
def _innermost_own_frame(stack_trace: str) -> str:
    frames = re.findall(r'File "(.*?)", line (\d+)', stack_trace)
    own = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    return ":".join(own[-1]) if own else ""


def location_of(node: Node) -> str:
    return _innermost_own_frame(node.stack_trace or "") or f"node {node.name}"


def name_of(op: torch._ops.OpOverload) -> str:
    """Its name in Frit."""
    return str(op._opname if op.namespace == "frit" else op)


@functools.cache
def _signature(op: torch._ops.OpOverload) -> tuple[str, list[str]]:
    return name_of(op), [parameter.name for parameter in op._schema.arguments]


def _tagged(name: str, argument: Any) -> tuple[str, str, Any]:
    if argument is None or isinstance(argument, (Slot, int, float, str)):
        return name, "one", argument
    if isinstance(argument, complex):
        return name, "complex", (argument.real, argument.imag)
    if isinstance(argument, torch.dtype) and argument.is_complex:
        return name, "complex dtype", DTYPES[argument.to_real()]
    if isinstance(argument, torch.dtype):
        return name, "dtype", DTYPES.get(argument, str(argument))
    if isinstance(argument, list | tuple):
        has_tensors = any(item is None or type(item) is Slot for item in argument)
        return name, "tensors" if has_tensors else "numbers", tuple(argument)
    # A value in Frit has no device, layout or memory format.
    if isinstance(argument, torch.device | torch.layout | torch.memory_format):
        return name, "one", None
    raise UnsupportedError(f"it takes a {type(argument).__name__}")


class Translation:
    def __init__(self, num_inputs: int) -> None:
        self._num_inputs = num_inputs
        self.steps: list[_native.Step] = []
        # A node's slot, or a number. For a node with several results, the slot of the first.
        self.results: dict[Node, Any] = {}

    def add_constant(self, tensor: torch.Tensor) -> Slot:
        data = _native.view([_gpus.on_host(tensor)], ["a weight"])
        return self._add(("constant", (("value", "data", data),), ""))

    def call(self, name: str, location: str = "", /, **arguments: Any) -> Slot:
        return self._add((name, tuple(map(_tagged, arguments, arguments.values())), location))

    def apply(self, function: str, *numbers: Any) -> NumberSlot:
        return NumberSlot(*self.call(f"python.{function}", numbers=numbers))

    def permuted(self, x: Slot, order: Sequence[int], inverse: bool = False) -> Slot:
        axes = sorted(range(len(order)), key=order.__getitem__) if inverse else list(order)
        return x if axes == sorted(axes) else self.call("aten.permute.default", self=x, dims=axes)

    def add_node(self, node: Node, location: str = "") -> None:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self.results.__getitem__)
        self.results[node] = self._result_of(node, args, kwargs, location)

    def _add(self, step: _native.Step) -> Slot:
        self.steps.append(step)
        return Slot(self._num_inputs + len(self.steps) - 1)

    def _result_of(self, node: Node, args: Any, kwargs: Any, location: str) -> Slot:
        op = node.target
        if op is operator.getitem:
            return Slot(args[0].step, args[1])
        if not isinstance(op, torch._ops.OpOverload):
            return self._number(node, args, kwargs)
        name, parameters = _signature(op)
        arguments = dict(zip(parameters, args, strict=False)) | kwargs
        if arguments.get("generator") is not None:
            raise UnsupportedError("it draws from a generator of PyTorch's")
        if op in STRIDED:
            return self._strided(node, arguments, location)
        result = self.call(name, location, **arguments)
        return NumberSlot(*result) if op in SIZE_READS else result

    def _number(self, node: Node, args: Any, kwargs: Any) -> NumberSlot:
        function = getattr(node.target, "__name__", "")
        if kwargs:
            raise UnsupportedError(f"{function} takes keywords")
        if function == "sym_sum":
            return self.apply("add", 0, *(args[0] if type(args[0]) is not NumberSlot else args))
        result = self.apply(function, *args)
        # Unlike Python's, these give a float if either argument is one.
        if function in ("sym_max", "sym_min") and isinstance(node.meta["val"], torch.SymFloat):
            return self.apply("sym_float", result)
        return result

    def _strided(self, node: Node, arguments: dict[str, Any], location: str) -> Slot:
        """Strides count in the storage, of which `self` must be a dense part."""
        base, order = arguments["self"], traced_order(node.args[0])
        start = node.args[0].meta["val"].storage_offset()
        if order is None:
            raise UnsupportedError("its operand has gaps in its storage")
        if (offset := arguments.get("storage_offset")) is not None:
            if not isinstance(start, int) and hints([start]) != [0]:
                raise UnsupportedError("its operand's storage offset is symbolic")
            arguments["storage_offset"] = self.apply("sub", offset, *hints([start]))
        stored = self.permuted(base, order)
        flat = self.call("aten.ravel.default", self=stored)
        result = self.call(str(node.target), location, **arguments | {"self": flat})
        if node.target is aten.as_strided.default:
            return result
        whole = self.call("aten.reshape_as.default", self=result, other=stored)
        return self.permuted(whole, order, inverse=True)

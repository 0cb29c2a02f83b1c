"""The ops whose results PyTorch traces with other strides than its CPU kernels give them."""

import contextvars
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from frit._torch.translation import axis_order, hints

aten = torch.ops.aten
_inside: contextvars.ContextVar[Any] = contextvars.ContextVar("the op being traced", default=None)

# Each takes the op's result and arguments, and gives a tensor whose axes lie as eager's would.
Model = Callable[..., Tensor]


def _elementwise(result: Tensor, x: Any, y: Any, *_: Any) -> Tensor:
    return x == y if torch.is_tensor(x) and torch.is_tensor(y) else result


def _as_the_input(result: Tensor, x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x) if x.dim() == result.dim() else result


def _in_the_inputs_format(result: Tensor, x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(result, memory_format=suggest_memory_format(x))


def _row_major(result: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(result, memory_format=torch.contiguous_format)


def _as_rolled(result: Tensor, x: Tensor, _shifts: Any, dims: Any = ()) -> Tensor:
    return _in_the_inputs_format(result, x) if dims else _row_major(result)


_MODELS: dict[Any, Model] = {
    aten.isin.Tensor_Tensor: _row_major,
    aten.log_sigmoid_forward.default: _row_major,
    aten.roll.default: _as_rolled,
    aten.copysign.Tensor: _elementwise,
    aten.div.Tensor_mode: _elementwise,
    aten.floor_divide.default: _elementwise,
    aten.heaviside.default: _elementwise,
    aten.logaddexp.default: _elementwise,
    aten.logical_and.default: _elementwise,
    aten.logical_or.default: _elementwise,
    aten.logical_xor.default: _elementwise,
    aten.native_dropout_backward.default: _elementwise,
    aten.xlogy.Tensor: _elementwise,
    aten.binary_cross_entropy.default: _as_the_input,
    aten._batch_norm_with_update_functional.default: _in_the_inputs_format,
    aten._native_batch_norm_legit.no_stats: _in_the_inputs_format,
    aten._native_batch_norm_legit_functional.default: _in_the_inputs_format,
    aten._native_batch_norm_legit_no_training.default: _in_the_inputs_format,
    aten.channel_shuffle.default: _in_the_inputs_format,
    aten.max_unpool2d.default: _in_the_inputs_format,
}


def _trace(op: Any, how: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Tracing `op` itself comes here again, and is then told to record it.
    if _inside.get() is op:
        return NotImplemented
    outer = _inside.set(op)
    try:
        results = how(*args, **kwargs)
    finally:
        _inside.reset(outer)
    if results is NotImplemented:
        return results
    first = results if torch.is_tensor(results) else results[0]
    order = axis_order(_MODELS[op](first, *args))
    wide = [size != 1 for size in hints(first.shape)]
    if [a for a in order if wide[a]] == [a for a in axis_order(first) if wide[a]]:
        return results
    empty = torch.empty_permuted(first.shape, order, dtype=first.dtype, device=first.device)
    first = aten.copy(empty, first)
    return first if torch.is_tensor(results) else (first, *results[1:])


def _new_empty_strided(x: Tensor, size: Any, stride: Any, **options: Any) -> Tensor:
    """Autograd makes one for the gradient of each write through a view."""
    dtype, device = options.get("dtype") or x.dtype, options.get("device") or x.device
    return torch.empty_strided(size, stride, dtype=dtype, device=device)


def with_eagers_strides(decompositions: Mapping[Any, Any]) -> dict[Any, Callable[..., Any]]:
    return {**decompositions, aten.new_empty_strided.default: _new_empty_strided} | {
        op: functools.partial(_trace, op, decompositions.get(op, op)) for op in _MODELS
    }


def make_resized_signals_contiguous(module: torch.fx.GraphModule) -> None:
    """Edits Dynamo's graph, since PyTorch decomposes `interpolate` before it consults any table."""
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=torch.nn.functional.interpolate):
        if node.meta["example_value"].dim() == 3:
            with graph.inserting_after(node):
                dense = graph.call_method("contiguous", (node,))
            dense.meta = dict(node.meta)
            node.replace_all_uses_with(dense)
            dense.args = (node,)
            module.recompile()

"""The ops that PyTorch is to trace differently on a GPU, if the graph may have a backward pass."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

aten = torch.ops.aten
_LOSS_MEAN = 1


def _norm(op: Any, decomposition: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """Frit's norms return the statistics that a CPU does: in x's dtype, and none in eval mode."""
    names = [parameter.name for parameter in op._schema.arguments[1:]]
    uses_running = "running_mean" in names and not dict(zip(names, args, strict=True)).get(
        "training"
    )
    if not x.is_cuda or (x.element_size() > 2 and not uses_running):
        return NotImplemented
    return decomposition(x, *args)


def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Any:
    """A comparison fuses with the softmax's gradient, where a scatter stores a whole matrix."""
    if x.dim() != 2 or weight is not None:
        return NotImplemented
    if reduction == _LOSS_MEAN:
        grad = grad / total_weight
    of_rows = torch.where(target != ignore_index, -grad, 0)
    classes = torch.arange(x.size(1), device=x.device)
    return torch.where(target[:, None] == classes, of_rows[:, None], 0)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """A GPU's norms are f32 for halves, which PyTorch traces as halves."""
    wide = v.to(torch.promote_types(v.dtype, torch.float32))
    others = [axis for axis in range(v.dim()) if axis != dim % v.dim()]
    norms = wide.norm(2, others, keepdim=True) if others else wide.abs()
    return (wide * (g / norms)).to(v.dtype), norms


def _either(first: Callable[..., Any], second: Callable[..., Any], *args: Any) -> Any:
    return second(*args) if (results := first(*args)) is NotImplemented else results


def for_gpu(decompositions: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    norms = get_decompositions(
        [
            aten.native_layer_norm.default,
            aten._native_batch_norm_legit.default,
            aten._native_batch_norm_legit.no_stats,
            aten._native_batch_norm_legit_functional.default,
            aten._native_batch_norm_legit_no_training.default,
        ]
    )
    nll = aten.nll_loss_backward.default
    return {
        **decompositions,
        **{op: functools.partial(_norm, op, how) for op, how in norms.items()},
        aten._weight_norm_interface.default: _weight_norm,
        nll: functools.partial(_either, _nll_loss_backward, decompositions[nll]),
    }

"""How PyTorch is to trace the ops that Frit has no record of."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from frit import _native
from frit._torch.translation import hints

aten = torch.ops.aten


def _scores(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float
) -> Tensor:
    scores = query @ key.transpose(-2, -1) * scale
    if mask is not None:
        scores = scores + mask
    if is_causal:
        is_past = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        scores = torch.where(is_past, scores, -math.inf)
    return scores


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """In the dtype of sums, with shared heads repeated."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x if x.size(1) == query.size(1) else x.repeat_interleave(query.size(1) // x.size(1), 1)


def _in_layout_of(x: Tensor, like: Tensor) -> Tensor:
    strides = hints(torch.empty_like(like).stride())
    order = sorted(range(x.dim()), key=lambda axis: -strides[axis])
    stored = x.to(like.dtype).permute(order).contiguous()
    return stored.permute([order.index(axis) for axis in range(x.dim())])


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    q, k, v = (_for_each_head(x, query) for x in (query, key, value))
    scores = _scores(q, k, is_causal, attn_mask, q.size(-1) ** -0.5 if scale is None else scale)
    total = scores.logsumexp(-1)
    # A query that sees no key gets zeros.
    total = torch.where(total == -math.inf, 0, total)
    result = aten._safe_softmax(scores, -1) @ v
    return _in_layout_of(result, query), total.transpose(1, 2).contiguous().transpose(1, 2)


def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    g, q, k, v, y = (_for_each_head(x, query) for x in (grad, query, key, value, out))
    scale = q.size(-1) ** -0.5 if scale is None else scale
    # Not from `logsumexp`, which a large finite mask would leave with no digits for the scores.
    weights = aten._safe_softmax(_scores(q, k, is_causal, attn_mask, scale), -1)
    of_scores = weights * (g @ v.transpose(-2, -1) - (g * y).sum(-1, keepdim=True)) * scale
    gradients = (of_scores @ k, of_scores.transpose(-2, -1) @ q, weights.transpose(-2, -1) @ g)

    def summed(gradient: Tensor, x: Tensor) -> Tensor:
        if gradient.size(1) != x.size(1):
            gradient = gradient.unflatten(1, (x.size(1), -1)).sum(2)
        return gradient.to(x.dtype).transpose(1, 2).contiguous().transpose(1, 2)

    return tuple(map(summed, gradients, (query, key, value)))


def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(v.dim()) if axis != dim % v.dim()]
    of_g = ((grad * v).sum(others, keepdim=True) if others else grad * v) / norms
    return (g / norms * (grad - v * of_g / norms)).to(v.dtype), of_g.to(g.dtype)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions().materialize())
    # PyTorch has these too, though not among its core ones.
    table |= get_decompositions(
        [
            aten._softmax_backward_data,
            aten._log_softmax_backward_data,
            aten._upsample_bilinear2d_aa_backward,
            aten.batch_norm_backward,
            aten.native_batch_norm_backward,
            aten.reflection_pad1d_backward,
            aten.reflection_pad2d_backward,
            aten.reflection_pad3d_backward,
            aten.replication_pad1d_backward,
            aten.replication_pad2d_backward,
            aten.replication_pad3d_backward,
            aten.upsample_nearest2d_backward,
        ]
    )
    table = {op: how for op, how in table.items() if not _native.has_op(str(op))}
    table[aten._scaled_dot_product_flash_attention_for_cpu.default] = _attention
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    table[aten._weight_norm_interface_backward.default] = _weight_norm_backward
    return table

"""How PyTorch is to trace the ops that Frit does not define."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from frit import _native

aten = torch.ops.aten
_BAG_MEAN, _BAG_MAX = 1, 2
_LOSS_MEAN = 1


def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(v.dim()) if axis != dim % v.dim()]
    of_g = ((grad * v).sum(others, keepdim=True) if others else grad * v) / norms
    return (g / norms * (grad - v * of_g / norms)).to(v.dtype), of_g.to(g.dtype)


def _batch_norm_backward(
    decomposition: Callable[..., Any],
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    train: bool,
    *rest: Any,
) -> Any:
    """PyTorch's decomposition squares `rstd`, which may underflow. So x is standardised first."""
    if train and x.dtype == torch.float32:
        channels = [-1] + [1] * (x.dim() - 2)
        x = (x - mean.view(channels)) * rstd.view(channels)
        weight = rstd if weight is None else weight * rstd
        mean, rstd = torch.zeros_like(mean), torch.ones_like(rstd)
    return decomposition(grad, x, weight, running_mean, running_var, mean, rstd, train, *rest)


def _batch_norm_with_update(x: Tensor, *args: Any) -> Any:
    """PyTorch's decomposition takes the variance in f32, which may overflow."""
    if not x.is_cpu:
        return decomposition_table[aten._batch_norm_with_update_functional.default](x, *args)
    results = aten._native_batch_norm_legit_functional(x, *args[:4], True, *args[4:])
    return *results[:3], x.new_empty(0, dtype=torch.uint8), *results[3:]


def _binary_cross_entropy_backward(
    grad: Tensor,
    p: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _LOSS_MEAN,
) -> Tensor:
    """Eager bounds the divisor by the f32 nearest to 1e-12, and its decomposition by the f64."""
    wide = p.to(torch.promote_types(p.dtype, torch.float32))
    result = grad * (wide - target) / (wide * (1 - wide)).clamp(min=9.999999960041972e-13)
    if weight is not None:
        result = result * weight
    return (result / p.numel() if reduction == _LOSS_MEAN else result).to(p.dtype)


def _bag_of_each_index(indices: Tensor, offsets: Tensor, bags: int, padding_idx: int) -> Tensor:
    """An index that is in no bag gets the number `bags`."""
    count, ones = indices.size(0), torch.ones_like(offsets, dtype=torch.int64)
    bag = ones.new_zeros(count + 1).index_add(0, offsets, ones).cumsum(0)[:count] - 1
    return torch.where(indices == padding_idx, bags, bag)


def _of_each_index(grad: Tensor, bag: Tensor) -> Tensor:
    return aten.constant_pad_nd(grad, (0, 0, 0, 1)).index_select(0, bag)


def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Frit's op gives only the first result. The gradient of a maximum also reads the last."""
    if mode != _BAG_MAX or scale_grad_by_freq or sparse:
        return NotImplemented
    *results, _ = aten._embedding_bag_forward_only(
        weight, indices, offsets, False, mode, False, None, include_last_offset, padding_idx
    )
    count, (bags, width) = indices.size(0), results[0].shape
    bag = _bag_of_each_index(indices, offsets, bags, padding_idx)
    is_largest = weight.index_select(0, indices) == _of_each_index(results[0], bag)
    positions = torch.where(is_largest, torch.arange(count, device=bag.device)[:, None], count)
    firsts = bag.new_full((bags + 1, width), count).scatter_reduce(
        0, bag[:, None].expand(count, width), positions, "amin"
    )
    return *results, aten.constant_pad_nd(indices, (0, 1))[firsts[:bags]]


def _embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _offset2bag: Tensor,
    _bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Any:
    if scale_grad_by_freq or sparse:
        return NotImplemented
    bags, width = grad.shape
    bag = _bag_of_each_index(indices, offsets, bags, padding_idx)
    sizes = bag.new_zeros(bags + 1).index_add(0, bag, torch.ones_like(bag))[:bags, None]
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    table = wide.new_zeros(num_weights, width)
    if mode == _BAG_MAX:
        table = table.scatter_add(0, maximum_indices.long(), torch.where(sizes > 0, wide, 0))
        return table.to(grad.dtype)
    rows = _of_each_index(wide / sizes.clamp(min=1) if mode == _BAG_MEAN else wide, bag)
    if per_sample_weights is not None:
        rows = rows * torch.where(bag < bags, per_sample_weights, 0)[:, None]
    return table.index_add(0, indices, rows).to(grad.dtype)


def _per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _offset2bag: Tensor,
    _mode: int,
    padding_idx: int = -1,
) -> Tensor:
    bag = _bag_of_each_index(indices, offsets, grad.size(0), padding_idx)
    rows = _of_each_index(grad.to(torch.promote_types(grad.dtype, torch.float32)), bag)
    sums = (rows * weight.index_select(0, indices)).sum(1)
    return torch.where(bag < grad.size(0), sums, 0).to(grad.dtype)


@functools.cache
def _factors_the_transpose(op: Any) -> bool:
    """Whether the op saves the LU factors of a contiguous matrix's transpose, for its gradient."""
    with unset_fake_temporarily(), _disable_current_modes():
        a = torch.tensor([[2.0, 0.0], [1.0, 2.0]], device="cpu")
        results = op(a, a) if op is aten._linalg_solve_ex.default else op(a)
        return bool(results[2 if op is aten._linalg_slogdet.default else 1][1, 0] == 0)


def _saved_factors(op: Any, a: Tensor) -> Any:
    return aten.linalg_lu_factor_ex(a.mT if _factors_the_transpose(op) and a.is_contiguous() else a)


def _diagonal_and_parity(lu: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    swaps = pivots != torch.arange(1, lu.size(-1) + 1, device=lu.device)
    return lu.diagonal(0, -2, -1).double(), 1 - swaps.sum(-1) % 2 * 2


def _determinant(a: Tensor) -> Any:
    lu, pivots, _ = _saved_factors(aten._linalg_det.default, a)
    diagonal, parity = _diagonal_and_parity(lu, pivots)
    return (parity * diagonal.prod(-1)).to(a.dtype), lu, pivots


def _sign_and_logarithm(a: Tensor) -> Any:
    lu, pivots, _ = _saved_factors(aten._linalg_slogdet.default, a)
    diagonal, parity = _diagonal_and_parity(lu, pivots)
    results = parity * diagonal.sign().prod(-1), diagonal.abs().log().sum(-1)
    return *(x.to(a.dtype) for x in results), lu, pivots


def _solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    lu, pivots, info = _saved_factors(aten._linalg_solve_ex.default, a)
    if check_errors:
        return NotImplemented
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    adjoint = _factors_the_transpose(aten._linalg_solve_ex.default) and a.is_contiguous()
    x = aten.linalg_lu_solve(
        lu, pivots, b[..., None] if is_vector else b, left=left, adjoint=adjoint
    )
    if is_vector:
        x = x[..., 0] if b.dim() == 1 else x[..., 0].mT.contiguous().mT
    return x, lu, pivots, info


def _of_real_matrices(how: Callable[..., Any], a: Tensor, *args: Any, **kwargs: Any) -> Any:
    return how(a, *args, **kwargs) if a.is_cpu and not a.is_complex() else NotImplemented


def _only_computes(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return False
    gives_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
    return gives_tensors and not op._schema.is_mutable and not op.is_view


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {op: how for op, how in decomposition_table.items() if _only_computes(op)}
    table |= core_aten_decompositions().materialize()
    # Some of those are written with PyTorch's own primitives, each of which is an op of ATen's.
    primitives = (
        getattr(torch.ops.prims, name)
        for name in torch._prims.__all__
        if hasattr(torch.ops.prims, name)
    )
    table |= {
        each.default: each.default.impl_aten
        for each in primitives
        if hasattr(getattr(each, "default", None), "impl_aten")
    }
    table = {op: how for op, how in table.items() if not _native.has_op(str(op))}
    # Its strides count in the storage, as those of `as_strided` do.
    table[aten.as_strided_copy.default] = decomposition_table[aten.as_strided_copy.default]
    table[aten._neg_view.default] = torch.neg
    table[aten._efficientzerotensor.default] = torch.zeros
    table[aten._weight_norm_interface_backward.default] = _weight_norm_backward
    batch_norm = aten.native_batch_norm_backward.default
    table[batch_norm] = functools.partial(_batch_norm_backward, table[batch_norm])
    # Its last argument is a buffer that only cuDNN uses.
    table[aten.batch_norm_backward.default] = lambda *args: table[batch_norm](*args[:-1])
    table[aten._batch_norm_with_update_functional.default] = _batch_norm_with_update
    table[aten.binary_cross_entropy_backward.default] = _binary_cross_entropy_backward
    table[aten._embedding_bag.default] = _embedding_bag
    table[aten._embedding_bag_backward.default] = _embedding_bag_backward
    table[aten._embedding_bag_per_sample_weights_backward.default] = _per_sample_weights_backward
    table[aten._linalg_det.default] = functools.partial(_of_real_matrices, _determinant)
    table[aten._linalg_slogdet.default] = functools.partial(_of_real_matrices, _sign_and_logarithm)
    table[aten._linalg_solve_ex.default] = functools.partial(_of_real_matrices, _solve)
    return table

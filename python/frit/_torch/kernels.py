"""Changes what PyTorch traces for an op that it decomposes before it consults any table."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey


@contextlib.contextmanager
def replaced(op: Any, key: DispatchKey, kernel: Callable[..., Any]) -> Iterator[None]:
    kernels = dict(op.py_kernels)
    op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition also counts the labels after the first -1."""
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    counts = (labels < 0).cumsum(1) == 0
    labels = torch.where(counts, labels, 0)
    is_target = torch.zeros_like(labels).scatter_add(1, labels, counts.long()) > 0
    margins = 1 - rows.gather(1, labels)[:, :, None] + rows[:, None, :]
    # Unlike relu, this drops a NaN, as eager does.
    terms = torch.where(counts[:, :, None] & ~is_target[:, None, :] & (margins > 0), margins, 0)
    losses = (terms.sum((1, 2)) / rows.size(1)).reshape(x.shape[:-1])
    reduce = (torch.clone, torch.mean, torch.sum)[reduction]
    return reduce(losses), is_target.to(x.dtype).reshape(target.shape)


def corrected() -> contextlib.AbstractContextManager[None]:
    op = torch.ops.aten.multilabel_margin_loss_forward.default
    return replaced(op, DispatchKey.Autograd, _multilabel_margin_loss)

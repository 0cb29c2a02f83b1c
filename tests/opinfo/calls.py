"""Calls that the database lacks, as Python expressions."""

import math

import torch
from torch.testing._internal.opinfo.core import SampleInput

from tests.opinfo.samples import Sample

_generator = torch.Generator().manual_seed(0)


def _floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=_generator).requires_grad_()


_TENSORS = {
    "x": _floats(4, 3),
    "y": _floats(4, 3),
    "scales": _floats(5),
    "one": _floats(),
    "f16": _floats(2).detach().half(),
    "bf16": _floats(2).detach().bfloat16(),
    "f32": _floats(2).detach(),
    "f64": _floats(2).detach().double().requires_grad_(),
    "i8": torch.tensor([1, 3], dtype=torch.int8),
    "u8": torch.tensor([1, 3], dtype=torch.uint8),
    "i32": torch.tensor([1, 3], dtype=torch.int32),
    "mask": torch.tensor([True, False]),
    "first": torch.tensor([0]),
    "first_infinite": torch.tensor([math.inf, 1, 2]),
    "many": torch.tensor(500),
    "picks": torch.tensor([3, 0, 1, 3, 2]),
    "offsets": torch.tensor([0, 3, 3]),
    "factors": torch.tensor([[1e-30, 1e30, 1e30, 1e-30] * 6, [0] + [1e30] * 23]),
}
_NAMESPACE = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional, "inf": math.inf}


def sample_of(call: str) -> Sample:
    names = [name for name in compile(call, "call", "eval").co_names if name in _TENSORS]
    function = eval(f"lambda {', '.join(names)}: {call}", _NAMESPACE)
    return Sample(call, "", function, SampleInput(*(_TENSORS[name] for name in names)))


VALUES = [
    # Negative arguments.
    *(
        f"F.embedding_bag(picks, x, offsets, mode='{mode}', padding_idx={padding})"
        for mode in ("sum", "mean", "max")
        for padding in (None, -1)
    ),
    "F.embedding_bag(picks, x, offsets, mode='sum', per_sample_weights=scales, padding_idx=-4)",
    "F.embedding_bag(picks[:3], x, offsets, mode='max', include_last_offset=True)",
    "F.embedding(picks, x, padding_idx=-1)",
    "aten._embedding_bag(x, picks, offsets, padding_idx=-1)[0]",
    "x.index_fill(-2, -picks, 2)",
    # Poles and ties.
    *(f"torch.linalg.vector_norm(x, {p}, dim=1)" for p in (3, 1.5, 0.5, -1, "inf")),
    "F.normalize(x, 3)",
    "F.cosine_similarity(x, y, eps=0.5)",
    "x ** -2",
    "torch.native_group_norm(x, None, None, 4, 3, 1, 1, 0.1)",
    "x.sinc()",
    "x.scatter_reduce(0, picks[:4, None].expand(4, 3), y, 'amax', include_self=False)",
    "torch.native_layer_norm(x, [3], None, None, 0.1)",
    "torch.xlogy(x, y)",
    "torch.fmax(x, y)",
    "torch.div(x, y, rounding_mode='floor')",
    "aten.smooth_l1_loss(x, y + 0.5, 0, 0.0)",
    "F.huber_loss(x, y, reduction='none')",
    "(x * 0.25).logit(0.25)",
    "torch.rnn_relu_cell(x, y, x[:3], y[:3])",
    # Range.
    "x.std(1)",
    "F.batch_norm(x, None, None, training=True)",
    "F.batch_norm(x, None, None, scales[:3].detach().clamp(-2, 2), y[0], training=True)",
    "F.instance_norm(x[None])",
    "torch.var_mean(x * 1e19)",
    "bf16.std()",
    "torch.linalg.vector_norm(x[:, :1], dim=1)",
    "factors.cumprod(1)",
    "F.cosine_similarity(x[:, :1], y[:, :1])",
    "F.binary_cross_entropy(f64.sigmoid() * 1e-13, f64.flip(0).sigmoid().detach())",
    "F.binary_cross_entropy(x.sigmoid().double() * 1e-13, y.sigmoid().double())",
    "F.normalize(x, 0)",
    "(x[:, :2] * (picks[:4, None] > 0)).prod(1)",
    # Numbers that eager lets wrap or overflow.
    "u8.masked_fill(mask, -1)",
    "i8 + 500",
    "torch.where(mask, f16, -1e9)",
    "f16.masked_fill(mask, -65504.0)",
    "i8.clamp(-128, 127)",
]

# The backward pass that torch.compile traces has ops that Frit lacks, or for the first gives NaN.
NOT_FOR_COMPILE = [
    "F.nll_loss(x, picks[:4] % 3, first_infinite, ignore_index=0)",
    "x.index_fill(0, picks, one)",
    *(f"torch.cdist(x, y.clamp(min=-9), {p})" for p in (3, 0.5, "inf")),
    "F.pdist(x.clamp(min=-9), 3)",
]

# Eager raises for each.
ERRORS = [
    "i8.clamp(-500, 500)",
    "i32.clamp_max(2**40)",
    "f16.clamp_min(-1e5)",
    "F.hardtanh(bf16, -1, 3.4e38)",
    "F.threshold(i8, 0, 500)",
    "F.hardshrink(f16, 1e5)",
    "F.leaky_relu(f32, 1e39)",
    "torch.full_like(i8, inf)",
    "f32.new_full((2,), 1e39)",
    "u8.clone().fill_(-256)",
    "f16.masked_fill(mask, -1e9)",
    "i8.masked_fill(mask, many)",
    "torch.where(mask, i8, 500)",
    "F.pad(u8, (1, 0), value=-1)",
    "i8.scatter(0, first, 500)",
    "i8.index_fill(0, first, 500)",
    "i8.index_add(0, first, i8[:1], alpha=500)",
    "x.index_add(0, picks[:3], y[0])",
    "torch.sub(f16, f16, alpha=1e5)",
    "torch.addcmul(i8, i8, i8, value=500)",
    "torch.addmm(i8, i8[None], i8.expand(2, 2), beta=500)",
    "i8 ** 500",
    "i8 + torch.linspace(0, 500, 2, dtype=torch.int8)",
    "i8 + torch.randint(500, (2,), dtype=torch.int8)",
    "F.embedding_bag(picks, x, offsets + 1)",
    "F.binary_cross_entropy(f32.sigmoid(), f32.sigmoid() + 1)",
    "torch.bernoulli(f32.abs() + 2)",
]

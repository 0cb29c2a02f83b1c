"""The tensors that cases refer to by name."""

from math import inf, nan

import torch

_generator = torch.Generator().manual_seed(0)


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=_generator)


def _below(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape, generator=_generator)


_special = torch.tensor(
    [nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, 7.25, -9, 30, -30, 1e-3, 1e3]
)
_whole = torch.tensor([-7, -6, -3, -1, 1, 2, 3, 7, 100])
_holes = _normal(1, 2, 5, 6).round()
_holes[0, 0, 1, 1:3] = nan
_holes[0, 1, :3, :3] = -inf

INPUTS = {
    # Special values. A row and a column broadcast to every pair.
    "s": _special,
    "s_column": _special[:, None].clone(),
    "s16": _special.half(),
    "sb16": _special.bfloat16(),
    "s64": _special.double(),
    "n": _whole,
    "n_column": _whole[:, None].clone(),
    "rows": torch.tensor(
        [[nan, 4.6, 1], [2, 7, 7], [-inf, -inf, -inf], [1, inf, -1], [0, nan, nan]]
    ),
    "holes": _holes,
    # One shape in each dtype.
    "x": _normal(3, 4),
    "y": _normal(3, 4),
    "p": _normal(3, 4).sigmoid(),
    "f16": _normal(3, 4).half(),
    "bf16": _normal(3, 4).bfloat16(),
    "f64": _normal(3, 4).double(),
    "i64": _below(19, 3, 4) - 9,
    "i32": (_below(19, 3, 4) - 9).int(),
    "i16": (_below(19, 3, 4) - 9).short(),
    "i8": (_below(256, 3, 4) - 128).to(torch.int8),
    "u8": _below(256, 3, 4).byte(),
    "mask": torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]]).bool(),
    "other_mask": _below(2, 3, 4).bool(),
    # Rank 0 and empty.
    "five": torch.tensor(5.0),
    "half64": torch.tensor(0.5, dtype=torch.float64),
    "two": torch.tensor(2),
    "seven_u8": torch.tensor(7, dtype=torch.uint8),
    "yes": torch.tensor(True),
    "none": torch.empty(0),
    "no_rows": torch.empty(0, 3),
    # Operands of products and windows.
    "v3": _normal(3),
    "v4": _normal(4),
    "v6": _normal(6),
    "positive4": _normal(4).exp(),
    "square": _normal(3, 3),
    "w45": _normal(4, 5),
    "cube": _normal(2, 3, 4),
    "cube245": _normal(2, 4, 5),
    "long": _normal(2, 3000) + 1,
    "signal": _normal(2, 4, 9),
    "image": _normal(2, 4, 7, 6),
    "video": _normal(2, 4, 4, 5, 3),
    "w1": _normal(6, 4, 3),
    "w2": _normal(6, 4, 3, 2),
    "w3": _normal(6, 4, 2, 3, 2),
    "q": _normal(2, 4, 3, 8),
    "k": _normal(2, 4, 4, 8),
    "v": _normal(2, 4, 4, 5),
    "grid": _normal(2, 3, 5, 2),
    # Indices.
    "picks": torch.tensor([2, 0]),
    "repeats": torch.tensor([1, 2, 1]),
    "signed": torch.tensor([-1, 0, -2]),
    "index": torch.tensor([[2, 0, 1], [1, 2, 0]]),
    "clashes": torch.tensor([[0, 0, 1], [0, 2, 1]]),
    "labels": torch.tensor([3, -100, 0]),
    "pixel_labels": _below(4, 2, 7, 6),
    # For the programs that other compilers got wrong.
    "tenths": torch.tensor([-0.2, -0.1, 0, 0.1, 0.2]),
    "large": torch.tensor([40000.0, 40001, 40002, 40003]),
    "scores": _normal(25),
    "int_min": torch.tensor([-(2**31)], dtype=torch.int32),
    # Long enough for the radix sort, selection, searches and several tasks.
    "ties": (_normal(6, 9000) * 300).round().index_fill(1, torch.tensor([5, 4444]), nan),
    "distinct": torch.randperm(54000, generator=_generator).view(6, 9000) / 7 - 3000,
    "many": _below(2**40, 6, 9000) - 2**39,
    "anywhere": _below(9000, 6, 9000),
}

"""The tensors that the sweep's cases refer to by name. Most have about a million elements."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, rand, randint, randn


def _well_conditioned(*shape: int) -> Tensor:
    return randn(shape) / shape[-1] + torch.eye(*shape[-2:])


def _householder_factors() -> tuple[Tensor, Tensor]:
    """Two inputs come from one matrix, so that their product is orthogonal."""
    return torch.geqrf(randn(512, 128, generator=torch.Generator().manual_seed(0)))


def _positive_definite(*shape: int) -> Tensor:
    factor = _well_conditioned(*shape)
    return factor @ factor.mT


def _grid(*shape: int) -> Tensor:
    """A slightly bent identity, as a flow field or a spatial transformer gives."""
    axes = torch.meshgrid([torch.linspace(-1, 1, n) for n in shape[1:]], indexing="ij")
    return torch.stack(axes[::-1], -1) + 0.05 * randn(*shape, len(axes))


_NORMAL = {
    **dict.fromkeys(("x", "y", "z"), (1024, 1024)),
    **dict.fromkeys(("flat", "flat2"), (1 << 20,)),
    **dict.fromkeys(("v", "v2"), (1024,)),
    **dict.fromkeys(("a", "b"), (512, 512)),
    **dict.fromkeys(("q", "k", "values"), (4, 8, 256, 64)),
    **dict.fromkeys(("points", "points2"), (1024, 64)),
    **dict.fromkeys(("cube", "cube2"), (16, 256, 256)),
    **dict.fromkeys(("gain", "bias"), (64,)),
    **dict.fromkeys(("hidden", "cell"), (32, 256)),
    **dict.fromkeys(("vectors", "vectors2"), (1 << 18, 3)),
    "logits": (4, 128000),
    "table": (32000, 256),
    "nodes": (20000, 64),
    "messages": (100000, 64),
    "signal": (8, 64, 2048),
    "image": (8, 64, 56, 56),
    "photo": (2, 3, 480, 640),
    "video": (2, 64, 8, 32, 32),
    "sequence": (64, 32, 256),
    "gates": (1024, 256),
    "gates2": (1024, 256),
}
_FILTERS = {
    "w1": (64, 64, 5),
    "w2": (64, 64, 3, 3),
    "w3": (64, 64, 3, 3, 3),
    "w2x2": (64, 32, 2, 2),
    "w4x4": (64, 32, 4, 4),
    "w1x1": (128, 64, 1, 1),
    "w2x2x2": (64, 32, 2, 2, 2),
    "depthwise": (64, 1, 7, 7),
    "upsampler": (64, 32, 16),
}

MAKERS: dict[str, Callable[[], Tensor]] = {
    **{name: functools.partial(randn, shape) for name, shape in _NORMAL.items()},
    **{name: functools.partial(lambda s: randn(s) / 8, s) for name, s in _FILTERS.items()},
    # Within (0, 1), and above 1.
    **dict.fromkeys(("p", "p2"), lambda: 0.05 + 0.9 * rand(1024, 1024)),
    "big": lambda: 1.1 + 4 * rand(1024, 1024),
    "near_one": lambda: 1 + randn(1024, 1024) / 1000,
    "variance": lambda: 1 + rand(64),
    "ordered": lambda: randn(100000).sort().values,
    "queries": lambda: randn(100000),
    "edges": lambda: torch.linspace(-3, 3, 32),
    "signs": lambda: randn(1024).sign(),
    "grid": lambda: _grid(8, 56, 56),
    "grid3": lambda: _grid(2, 8, 32, 32),
    "draws": lambda: rand(8, 64, 3),
    "square": lambda: _well_conditioned(256, 256),
    "tall": lambda: _well_conditioned(512, 128),
    "squares": lambda: _well_conditioned(512, 16, 16),
    "definite": lambda: _positive_definite(256, 256),
    "sides": lambda: randn(256, 64),
    "reflectors": lambda: _householder_factors()[0],
    "taus": lambda: _householder_factors()[1],
    "pivots": lambda: torch.arange(1, 257, dtype=torch.int32),
    **dict.fromkeys(("mask", "mask2"), lambda: rand(1024, 1024) < 0.5),
    **dict.fromkeys(("n", "n2"), lambda: randint(1, 1024, (1024, 1024))),
    "shifts": lambda: randint(16, (1024, 1024)),
    "bytes8": lambda: randint(-128, 128, (512, 512), dtype=torch.int8),
    "labels": lambda: randint(1024, (1024,)),
    "pixel_labels": lambda: randint(64, (8, 56, 56)),
    "shuffled": lambda: torch.randperm(1024),
    "shuffled_rows": lambda: rand(1024, 1024).argsort(1),
    "tokens": lambda: randint(32000, (32, 128)),
    "bags": lambda: randint(32000, (2048 * 40,)),
    "offsets": lambda: torch.arange(0, 2048 * 40, 40),
    "targets": lambda: randint(20000, (100000,)),
    "counts": lambda: randint(1, 4, (1024,)),
    "lengths": lambda: torch.full((20000,), 5),
    "pooled_places": lambda: (
        torch.max_pool2d(randn(8, 64, 112, 112), 2).long().abs() % 2
        + torch.arange(0, 112, 2)[:, None] * 112
        + torch.arange(0, 112, 2)
    ),
    "places": lambda: torch.arange(0, 2 * 8 * 32 * 32, 2).view(8, 32, 32).repeat(2, 64, 1, 1, 1),
}


@functools.lru_cache(32)
def tensor(name: str, dtype: torch.dtype) -> Tensor:
    """Floats take the dtype. To be integers, they are scaled up first."""
    torch.manual_seed(list(MAKERS).index(name))
    made = MAKERS[name]()
    if not made.is_floating_point():
        return made
    return (made if dtype.is_floating_point else made * 100).to(dtype)

"""Compares a contender's outputs with PyTorch eager's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

TOLERANCE = 1e-4
LOSS_TOLERANCE = 1e-3
# Tells rounding from a fault. The error itself is reported.
BF16_TOLERANCE = 0.25
# NumPy's or PyTorch's.
Array = Any


def relative_error(actual: Array, expected: Array) -> float:
    """The largest error as a fraction of the largest value. Infinite for a NaN or another shape."""
    if actual.shape != expected.shape:
        return math.inf
    error = float(abs(actual - expected).max()) / (float(abs(expected).max()) or 1.0)
    return math.inf if math.isnan(error) else error


def worst_error(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """Each output is judged on its own scale. A missing one has an infinite error."""
    return max(
        relative_error(actual[name], value) if name in actual else math.inf
        for name, value in expected.items()
    )


def check_losses(actual: Sequence[float], expected: Mapping[str, Array]) -> dict[str, float]:
    """The first steps' largest error, and its limit, which is at least PyTorch's own drift."""
    in_f32, in_f64 = (expected[name][: len(actual)] for name in ("f32_losses", "f64_losses"))
    error = float(abs(in_f32 - actual).max())
    tolerance = max(LOSS_TOLERANCE, float(abs(in_f32 - in_f64).max()))
    return {"error": math.inf if math.isnan(error) else error, "tolerance": tolerance}

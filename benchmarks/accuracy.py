"""Compares a contender's outputs with PyTorch eager's."""

import math
from collections.abc import Mapping

import numpy as np

TOLERANCE = 1e-4


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error as a fraction of the largest value. Infinite for a NaN or another shape."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    largest_value = float(np.abs(expected).max())
    return float(np.abs(actual - expected).max()) / (largest_value or 1.0)


def worst_error(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """Each output is judged on its own scale. A missing one has an infinite error."""
    return max(
        relative_error(actual[name], value) if name in actual else math.inf
        for name, value in expected.items()
    )

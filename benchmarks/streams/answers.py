"""Checks each request's outputs against a sample of eager's, since whole ones would fill a disk."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.accuracy import Array, relative_error

SAMPLE_SIZE = 4096


def sample(request: int, outputs: Sequence[Array]) -> dict[str, Array]:
    """Each output's shape, and its elements at seeded places, the first and last among them."""
    random = np.random.default_rng([2, request])
    entries = {}
    for number, output in enumerate(map(np.asarray, outputs)):
        places = np.append(random.integers(output.size, size=SAMPLE_SIZE), [0, output.size - 1])
        entries[f"{request}/{number}/shape"] = np.array(output.shape, np.int64)
        entries[f"{request}/{number}/elements"] = output.flat[places]
    return entries


def error_of(request: int, outputs: Sequence[Array], expected: Mapping[str, Array]) -> float:
    actual = sample(request, outputs)
    if actual.keys() != {key for key in expected if key.startswith(f"{request}/")}:
        return math.inf
    if not all(np.array_equal(actual[k], expected[k]) for k in actual if k.endswith("shape")):
        return math.inf
    return max(relative_error(value, expected[key]) for key, value in actual.items())

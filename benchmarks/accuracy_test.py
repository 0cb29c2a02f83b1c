import math

import numpy as np
import pytest

from benchmarks.accuracy import worst_error

EXPECTED = {"large": np.array([-1000.0, 1.0]), "small": np.array([2.0, 2.0])}


def test_error_is_relative_to_the_largest_magnitude():
    assert worst_error({**EXPECTED, "large": np.array([-1000.0, 2.0])}, EXPECTED) == 1e-3


def test_a_large_output_does_not_hide_a_small_one():
    assert worst_error({**EXPECTED, "small": np.array([2.0, 3.0])}, EXPECTED) == 0.5


@pytest.mark.parametrize("small", [[2.0, math.nan], [2.0, math.inf], [2.0], [[2.0, 2.0]]])
def test_a_non_finite_or_misshapen_output_is_wrong(small):
    assert worst_error({**EXPECTED, "small": np.array(small)}, EXPECTED) == math.inf


def test_a_missing_output_is_wrong():
    assert worst_error({"large": EXPECTED["large"]}, EXPECTED) == math.inf


def test_error_is_absolute_where_zeros_are_expected():
    assert worst_error({"y": np.array([0.25])}, {"y": np.zeros(1)}) == 0.25

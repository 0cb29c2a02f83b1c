import math

import numpy as np
import pytest

from benchmarks.accuracy import check_losses, worst_error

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


def test_losses_are_held_to_a_thousandth_or_to_pytorchs_drift_so_far():
    expected = {"f32_losses": np.array([2.0, 1.0]), "f64_losses": np.array([2.0, 1.25])}
    assert check_losses([2.5], expected) == {"error": 0.5, "tolerance": 1e-3}
    assert check_losses([2.0, 0.875], expected) == {"error": 0.125, "tolerance": 0.25}
    assert check_losses([2.0, np.nan], expected)["error"] == np.inf

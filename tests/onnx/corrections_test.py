"""Ops that the pinned ONNX library, or arithmetic in f64, would get wrong."""

import frit
import numpy as np
import onnx
import pytest
from frit import onnx_backend
from onnx.reference import ReferenceEvaluator

from tests.onnx.generators import Dice

RAMP = np.arange(12, dtype=np.float32)


def run(op, opset, *inputs, **attributes):
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    node = onnx.helper.make_node(op, names, ["y"], **attributes)
    given = [x for x in inputs if x is not None]
    return onnx_backend.run_node(node, given, opset_version=opset)[0]


def test_upsample_does_not_centre_its_pixels():
    y = run("Upsample", 9, RAMP[:4], np.float32([2]), mode="linear")
    assert y.tolist() == [0, 0.5, 1, 1.5, 2, 2.5, 3, 3]


@pytest.mark.parametrize(
    "scale, transform, attributes, expected",
    [
        (0.35, "align_corners", {"mode": "linear"}, [0, 11 / 3, 22 / 3, 11]),
        (1 / 3, "asymmetric", {"nearest_mode": "floor"}, [0, 3, 6, 9]),
        (1 / 3, "half_pixel", {"nearest_mode": "floor"}, [1, 4, 7, 10]),
        (0.5, "tf_half_pixel_for_nn", {"nearest_mode": "floor"}, [1, 3, 5, 7, 9, 11]),
    ],
)
@pytest.mark.parametrize("opset", [11, 17, 29])
def test_resize_by_a_scale(opset, scale, transform, attributes, expected):
    attributes = {"coordinate_transformation_mode": transform, **attributes}
    y = run("Resize", opset, RAMP, None, np.float32([scale]), **attributes)
    np.testing.assert_allclose(y, expected, 1e-6)


def test_resize_to_a_size_is_exact():
    """As PyTorch. In f32, 1 / (2 / 14) is just under 7."""
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = np.arange(14, dtype=np.float32)
    assert run("Resize", 17, x, None, None, np.int64([2]), **attributes).tolist() == [0, 7]


@pytest.mark.parametrize("opset", [23, 24, 25, 29])
def test_a_cap_on_scores_does_not_uncover_the_future(opset):
    zeros, values = np.zeros((1, 1, 2, 1), np.float32), np.float32([[[[0], [100]]]])
    y = run("Attention", opset, zeros, zeros, values, softcap=2.0, is_causal=1)
    assert y.ravel().tolist() == [0, 50]


@pytest.mark.parametrize("seed", range(40))
def test_attention_matches_the_reference(seed):
    d = Dice("Attention", 25, seed)
    (batch, shared, each), (queries, keys) = d.ints(3, 1, 2), d.ints(2, 1, 4)
    inputs = {"q": d.floats([batch, shared * each, queries, 4])}
    inputs |= {"k": d.floats([batch, shared, keys, 4]), "v": d.floats([batch, shared, keys, 3])}
    cache = d.pick(None, "past", "lengths")
    if cache == "past":
        inputs |= {"past_k": d.floats([batch, shared, 2, 4])}
        inputs |= {"past_v": d.floats([batch, shared, 2, 3])}
    elif cache == "lengths":
        inputs["lengths"] = d.integers([batch], 0, keys)
    shape = [
        *d.broadcast_to([batch, shared * each]),
        queries,
        d.int(1, keys + 2 * (cache == "past")),
    ]
    if (mask := d.pick(None, d.floats(shape), d.floats(shape) > 0)) is not None:
        inputs["mask"] = mask
    names = ["q", "k", "v", "mask", "past_k", "past_v", "lengths"]
    node = onnx.helper.make_node(
        "Attention",
        [name if name in inputs else "" for name in names],
        d.pick(["y"], ["y", "present_k", "present_v", "scores"]),
        is_causal=d.flag(),
        softcap=d.pick(None, 1.5),
        scale=d.maybe(0.3),
        left_window_size=d.pick(None, None, 0, 1),
        right_window_size=d.pick(None, None, 1),
        qk_matmul_output_mode=d.int(1, 3),
    )
    expected = ReferenceEvaluator(node, opsets={"": 25}).run(None, inputs)
    actual = onnx_backend.run_node(node, [inputs[n] for n in node.input if n], opset_version=25)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5)


def test_bernoulli_draws_a_one_with_the_probability_given():
    y = run("Bernoulli", 22, np.tile(np.float32([0, 0.2, 1]), (4000, 1)))
    np.testing.assert_allclose(y.mean(0), [0, 0.2, 1], atol=0.03)


def test_an_rms_norm_has_the_dtype_of_its_scale():
    y = run("RMSNormalization", 23, np.float16([[300, 400]]), np.float32([1, 2]))
    np.testing.assert_allclose(y, np.float32([[0.6, 1.6]]) * 2**0.5, 1e-6, strict=False)
    assert y.dtype == np.float32


def test_a_small_variance_survives_a_large_mean():
    x = np.float32([[[10_000, 10_002]]])
    y = run("GroupNormalization", 21, x, np.float32([1]), np.float32([0]), num_groups=1)
    np.testing.assert_allclose(y, [[[-1, 1]]], 1e-4)
    np.testing.assert_allclose(run("MeanVarianceNormalization", 13, x, axes=[2]), [[[-1, 1]]], 1e-4)


def test_opset_18_scales_each_group():
    x, scale = np.float32([[[0], [2], [4], [8]]]), np.float32([1, 10])
    y = run("GroupNormalization", 18, x, scale, scale, num_groups=2)
    np.testing.assert_allclose(y.ravel(), [0, 2, 0, 20], atol=1e-4)


def test_a_float_attribute_is_not_cast_to_an_integer_input():
    assert run("Shrink", 9, np.int32([-3, 1, 2]), lambd=1.5, bias=0.5).tolist() == [-2, 0, 1]
    assert run("Shrink", 9, np.uint8([0, 1, 200]), lambd=1.5, bias=1.0).tolist() == [0, 0, 199]
    three = np.int32([[3]])
    assert run("Gemm", 13, three, three, three, alpha=0.5, beta=0.5).tolist() == [[6]]


def test_nothing_overflows_on_the_way_to_a_result_that_fits():
    assert run("ReduceMean", 13, np.int32([2**30, 2**30])).tolist() == [2**30]
    assert run("Mean", 13, np.float16([6e4]), np.float16([6e4])).tolist() == [6e4]
    y = run("LpNormalization", 22, np.float32([[3e25, 4e25], [3e-25, 4e-25], [0, 0]]))
    np.testing.assert_allclose(y, [[0.6, 0.8], [0.6, 0.8], [0, 0]], 1e-6)
    assert run("Range", 11, *np.int64([2**60, 2**60 + 2, 1])).tolist() == [2**60, 2**60 + 1]


def test_old_resizes_truncate_integers():
    y = run("Upsample", 9, np.int32([[0, 3]]), np.float32([1, 2]), mode="linear")
    assert y.tolist() == [[0, 1, 3, 3]]


def test_ops_from_before_opset_7():
    """ONNX Runtime has none of these."""
    x, pair = RAMP.reshape(1, 2, 3, 2), np.float32([10, 20])
    by_channel = pair[:, None, None]
    np.testing.assert_array_equal(run("Add", 6, x, pair, broadcast=1, axis=1), x + by_channel)
    np.testing.assert_array_equal(run("Mul", 6, x, pair, broadcast=1), x * pair)
    np.testing.assert_array_equal(run("PRelu", 6, -x, pair), -x * by_channel)
    assert run("Concat", 1, x, x).shape == (1, 4, 3, 2)
    assert run("Reshape", 1, x, shape=[0, -1]).shape == (1, 12)
    assert run("Pad", 1, pair, paddings=[1, 0], value=5.0).tolist() == [5, 10, 20]
    assert run("Clip", 1, pair, max=15.0).tolist() == [10, 15]
    assert run("Upsample", 1, x, height_scale=2.0, width_scale=1.5).shape == (1, 2, 6, 3)
    assert run("Dropout", 6, pair, is_test=1).tolist() == [10, 20]
    assert run("Dropout", 6, pair).tolist() == [10, 20]
    with pytest.raises(frit.UnsupportedError, match="Dropout at .* with is_test=0"):
        run("Dropout", 6, pair, is_test=0)

"""Runs the cases that come with the `onnx` package. Each passes, or is refused by name."""

import collections
import re
import warnings
from pathlib import Path

import frit
import numpy as np
import onnx
import onnxruntime
import pytest
from frit import onnx_backend
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

# These expect the draws of NumPy's generator.
PARTICULAR_DRAWS = re.compile(r"bernoulli|training_dropout(_default)?(_mask)?$")

# Cases whose own values cannot be the test, each for a reason that docs/onnx.md gives. ONNX Runtime
# or ONNX's evaluator runs the same graph instead.
BY_ONNX_RUNTIME = re.compile(r"averagepool_3d_dilations_large_.*_is_1_ceil_mode_is_True")
BY_EVALUATOR = re.compile(r"logsoftmax_small_log_probability_.*_expanded(_ver18)?$")
# They miss their tolerance by a rounding error, as docs/onnx.md says.
KNOWN_MISSES = [
    "test_attention_4d_causal_fp16_expanded",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    "test_geglu_expanded",
    "test_geglu_approximate_none_expanded",
    "test_geglu_float16_expanded",
]

# What the message of a refusal may name.
REASONS = [
    line
    for line in Path(__file__).with_name("refused.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
MANUAL = " ".join(Path("docs/onnx.md").read_text().split())


def stored(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.load_tensor(path) for path in files]


def data_sets(case):
    if case.model_dir is None:
        return case.data_sets
    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    return [(stored(folder, "input"), stored(folder, "output")) for folder in folders]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def run(case):
    model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
    prepared = onnx_backend.prepare(model, kernel_cache=False)
    weights = {weight.name for weight in model.graph.initializer}
    names = [i.name for i in model.graph.input if i.name not in weights]
    for inputs, outputs in data_sets(case):
        given = dict(zip(names, map(as_array, inputs), strict=True))
        results = prepared.run(given)
        if BY_ONNX_RUNTIME.search(case.name):
            outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
        elif BY_EVALUATOR.search(case.name):
            outputs = ReferenceEvaluator(model).run(None, given)
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if PARTICULAR_DRAWS.search(case.name):
                continue
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
                continue
            # As in ONNX's own runner.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            actual, expected = actual.astype(float), expected.astype(float)
            np.testing.assert_allclose(actual, expected, rtol, case.atol)


def outcome_of_passing(name):
    if PARTICULAR_DRAWS.search(name):
        return "random"
    return "excepted" if BY_ONNX_RUNTIME.search(name) or BY_EVALUATOR.search(name) else "passed"


@pytest.fixture(scope="module")
def cases():
    # The node cases are computed here, some by dividing by zero.
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node") + load_model_tests(kind="simple")


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="a rounding error")
@pytest.mark.parametrize("name", KNOWN_MISSES)
def test_a_known_miss(name, cases):
    run(next(case for case in cases if case.name == name))


def test_the_packages_cases(cases):
    counts = collections.Counter()
    problems = []
    unused_reasons = set(REASONS)
    for case in cases:
        if case.name in KNOWN_MISSES:
            continue
        try:
            run(case)
            counts[outcome_of_passing(case.name)] += 1
        except frit.UnsupportedError as error:
            counts["refused"] += 1
            named = {reason for reason in REASONS if reason in str(error)}
            unused_reasons -= named
            counts["lacked"] += any(re.search("dtype|String|Regex", reason) for reason in named)
            if not named:
                problems.append(f"{case.name} is refused: {error}")
        except Exception as error:
            problems.append(f"{case.name}: {' '.join(repr(error).split())[:400]}")
    assert not problems, "\n".join(problems)
    assert not unused_reasons
    figures = "{passed:,} pass, {refused} are refused by name, {random} expect the draws"
    assert figures.format_map(counts) in MANUAL, counts
    share = counts["passed"] / (len(cases) - counts["lacked"])
    assert (
        f"the {counts['lacked']} on strings or on dtypes that Frit lacks, {share:.0%} pass"
        in MANUAL
    )
    assert "Another {excepted} ".format_map(counts) in MANUAL, counts


def test_the_newest_opset_is_read_and_no_later_one():
    newest = onnx.defs.onnx_opset_version()
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert onnx_backend.run_node(node, [np.float32(1)], opset_version=newest)[0] == -1
    with pytest.raises(frit.UnsupportedError, match=f"opset, {newest + 1}, is newer than {newest}"):
        onnx_backend.run_node(node, [np.float32(1)], opset_version=newest + 1)
    assert f"Opsets 1 to {newest}" in MANUAL

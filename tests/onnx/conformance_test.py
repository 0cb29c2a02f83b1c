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
# or ONNX's evaluator runs the same graph instead, or the stated error of a function is allowed.
BY_ONNX_RUNTIME = re.compile(r"averagepool_3d_dilations_large_.*_is_1_ceil_mode_is_True")
BY_EVALUATOR = re.compile(r"logsoftmax_small_log_probability_.*_expanded(_ver18)?$")
ALLOWANCES = {
    # erf's 6 ULP near 1, times the largest |a * b| / 2.
    re.compile(r"geglu(_approximate_none|_float16)?_expanded"): 6 * 2**-24 * 4,
    # 1 ULP of a weight near 1, since NumPy rounds each step of its softmax to f16.
    re.compile(r"attention_4d_causal_fp16_expanded"): 2**-11,
}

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
    atol = next((n for name, n in ALLOWANCES.items() if name.search(case.name)), case.atol)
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
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def outcome_of_passing(name):
    if PARTICULAR_DRAWS.search(name):
        return "random"
    patterns = [BY_ONNX_RUNTIME, BY_EVALUATOR, *ALLOWANCES]
    return "excepted" if any(pattern.search(name) for pattern in patterns) else "passed"


def test_the_packages_cases():
    # The node cases are computed here, some by dividing by zero.
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node") + load_model_tests(kind="simple")
    counts = collections.Counter()
    problems = []
    unused_reasons = set(REASONS)
    for case in cases:
        try:
            run(case)
            counts[outcome_of_passing(case.name)] += 1
        except frit.UnsupportedError as error:
            counts["refused"] += 1
            named = {reason for reason in REASONS if reason in str(error)}
            unused_reasons -= named
            if not named:
                problems.append(f"{case.name} is refused: {error}")
        except Exception as error:
            problems.append(f"{case.name}: {' '.join(repr(error).split())[:400]}")
    assert not problems, "\n".join(problems)
    assert not unused_reasons
    figures = "{passed:,} pass, {refused} are refused by name, {random} expect the draws"
    assert figures.format_map(counts) in MANUAL, counts
    assert "The other {excepted} ".format_map(counts) in MANUAL, counts


def test_the_newest_opset_is_read_and_no_later_one():
    newest = onnx.defs.onnx_opset_version()
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert onnx_backend.run_node(node, [np.float32(1)], opset_version=newest)[0] == -1
    with pytest.raises(frit.UnsupportedError, match=f"opset, {newest + 1}, is newer than {newest}"):
        onnx_backend.run_node(node, [np.float32(1)], opset_version=newest + 1)
    assert f"Opsets 1 to {newest}" in MANUAL

"""Runs the cases that come with the `onnx` package. Each passes, or is refused by name."""

import re
from pathlib import Path

import frit
import numpy as np
import onnx
import pytest
from frit import onnx_backend
from onnx.backend.test.loader import load_model_tests

# These expect the draws of NumPy's generator.
PARTICULAR_DRAWS = re.compile(r"bernoulli|training_dropout(_default)?(_mask)?$")

# What the message of a refusal may name.
REASONS = [
    line
    for line in Path(__file__).with_name("refused.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def arrays(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in files]


def run(case):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    prepared = onnx_backend.prepare(model, kernel_cache=False)
    for data in sorted(folder.glob("test_data_set_*")):
        outputs = prepared.run(arrays(data, "input"))
        for actual, expected in zip(outputs, arrays(data, "output"), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if PARTICULAR_DRAWS.search(case.name):
                continue
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
                continue
            # As in ONNX's own runner.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(
                actual.astype(float), expected.astype(float), rtol, case.atol
            )


def outcomes(kind):
    counts = {"passed": 0, "refused": 0, "random": 0}
    problems = []
    for case in load_model_tests(kind=kind):
        try:
            run(case)
            counts["random" if PARTICULAR_DRAWS.search(case.name) else "passed"] += 1
        except frit.UnsupportedError as error:
            counts["refused"] += 1
            if not any(reason in str(error) for reason in REASONS):
                problems.append(f"{case.name} is refused: {error}")
        except (frit.Error, AssertionError) as error:
            problems.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
    assert not problems, "\n".join(problems)
    return counts


def test_node_cases():
    counts = outcomes("node")
    figures = "{passed:,} pass, {refused} are refused by name, and {random}".format(**counts)
    assert figures in " ".join(Path("docs/onnx.md").read_text().split())


@pytest.mark.parametrize("kind", ["simple", "pytorch-converted", "pytorch-operator"])
def test_models_of_old_opsets(kind):
    assert outcomes(kind)["passed"] > 0

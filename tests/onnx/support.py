"""Writes ONNX models, and compares Frit's results with ONNX Runtime's."""

import warnings

import frit
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def save(folder, text, opset=18, weights=None, **options):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1, "com.microsoft": 1]> {text}'
    )
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def check(path, *calls, model=None):
    model = model or frit.compile(path)
    session = onnxruntime.InferenceSession(path)
    for inputs in calls:
        pairs = zip(model.run(inputs).values(), session.run(None, inputs), strict=True)
        for actual, expected in pairs:
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max(initial=0))
    return model


def refusal(path, **inputs):
    with pytest.raises(frit.Error) as caught:
        frit.compile(path).run(inputs)
    assert path.name in str(caught.value)
    return str(caught.value)


def export(model, example, path, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), example, path, dynamo=False, **options)
    return path

"""Each architecture against eager: through .pt2, and through torch.compile with gradients.

Its training step must also pass `frit check`.
"""

import frit
import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests import harness
from tests.extended import shapes
from tests.extended.architectures import ARCHITECTURES


def build(name):
    """Initial weights hold zeros and ones, which would hide a dropped bias or scale."""
    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name]()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.03 * torch.randn_like(weight))
    return model.eval(), inputs


def tensors(outputs):
    return [leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)]


def assert_close(actual, expected, scale):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(scale.detach()))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_exported(name):
    model, inputs = build(name)
    outputs = frit.compile(torch.export.export(model, (), inputs), kernel_cache=False).run(inputs)
    for actual, expected in zip(outputs.values(), tensors(model(**inputs)), strict=True):
        assert_close(actual, expected, expected.abs().max())


def assert_right_at_three_shapes(name, model, inputs, compiled):
    for case in (1, 2, 3):
        call = shapes.resized(name, inputs, case)
        for actual, expected in zip(
            compiled.run(call).values(), tensors(model(**call)), strict=True
        ):
            assert_close(actual, expected, expected.abs().max())
    assert compiled.compilations == 1, compiled.shapes


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_one_compilation_of_an_export_serves_three_shapes(name):
    model, inputs = build(name)
    compiled = frit.compile(shapes.export(name, model, inputs), kernel_cache=False)
    assert_right_at_three_shapes(name, model, inputs, compiled)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_one_compilation_of_an_onnx_file_serves_three_shapes(name, tmp_path):
    if name == "t5":
        pytest.skip("PyTorch's ONNX exporter fails on it with symbolic sizes")
    model, inputs = build(name)
    torch.onnx.export(
        shapes.export(name, model, inputs), (), tmp_path / "model.onnx", verbose=False
    )
    compiled = frit.compile(tmp_path / "model.onnx", kernel_cache=False)
    assert_right_at_three_shapes(name, model, inputs, compiled)


@pytest.mark.parametrize("name", ARCHITECTURES)
# Dynamo otherwise leaves recurrent layers to eager.
@torch._dynamo.config.patch(allow_rnn=True)
def test_compiled_with_gradients(name):
    torch.compiler.reset()
    model, inputs = build(name)
    compiled = torch.compile(model, backend="frit", fullgraph=True, options={"strict": True})
    # Eager goes first, since transformers installs hooks in a first call.
    expected, actual = tensors(model(**inputs)), tensors(compiled(**inputs))
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, theirs.abs().max())
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    seeds = [torch.randn_like(output) for output in expected]
    actual, expected = (
        torch.autograd.grad(outputs, weights, seeds, materialize_grads=True)
        for outputs in (actual, expected)
    )
    # A gradient that should be zero, as a key's bias has, is rounding error at the others' scale.
    floor = torch.stack([gradient.abs().max() for gradient in expected]).median()
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, max(theirs.abs().max(), floor))


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        return sum(output.sin().mean() for output in tensors(self.model(**inputs)))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_training_step_passes_its_check(name, tmp_path):
    model, inputs = build(name)
    for module in model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d | torch.nn.Dropout)
    torch.export.save(torch.export.export(WithLoss(model), (), inputs), tmp_path / "model.pt2")
    batch = harness.save_tensors(inputs, tmp_path / "batch.safetensors")
    done = harness.frit("check", tmp_path / "model.pt2", "--train", f"--inputs={batch}")
    assert done.returncode == 0, done.stderr

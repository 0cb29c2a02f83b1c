"""Runs the Python block of docs/cuda.md."""

from pathlib import Path

import pytest
import torch

from benchmarks.training_models import Classifier
from tests.docs.blocks import blocks_of


def test_the_first_example():
    (block,) = blocks_of([Path("docs/cuda.md")], "python")
    module, x, labels = Classifier(torch.nn.Linear(8, 4)), torch.randn(5, 8), torch.randint(4, (5,))
    expected = module(x, labels).item()
    names = {"module": module, "x": x, "labels": labels}
    exec(block.located_code(), names)
    assert names["loss"].item() == pytest.approx(expected, rel=1e-5)
    assert names["first_loss"].item() == pytest.approx(expected, rel=1e-2)
    assert module.model.weight.grad.is_cuda

"""Writes a stream's model with its varying axes, and eager's answers. A finished export is kept."""

import math
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks import files
from benchmarks.accuracy import Array
from benchmarks.streams import answers, models
from benchmarks.streams.traffic import Shape, Stream
from benchmarks.training_peers import pytorch_trainer
from benchmarks.training_settings import CHECKED_STEPS


def tensors_of(stream: Stream, shape: Shape, seed: int) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, stream.inputs(shape, seed).values()))


def eager_losses(stream: Stream, dtype: torch.dtype) -> Array:
    step, _ = pytorch_trainer(models.build(stream).to(dtype))
    shapes = stream.shapes()[:CHECKED_STEPS]
    return np.array([step(*tensors_of(stream, shape, n)) for n, shape in enumerate(shapes)])


def export_stream(stream: Stream, directory: Path) -> None:
    # The answers are written last, so they mark a finished export.
    if (directory / files.EXPECTED).exists():
        return
    model = models.build(stream)
    # PyTorch would take a size of 1 to be fixed, and two equal sizes to be one.
    distinct = [shape for shape in stream.shapes() if len({1, *shape}) == 1 + len(shape)]
    example = sorted(distinct, key=math.prod)[len(distinct) // 2]
    axes = [
        dict.fromkeys(models.VARYING_AXES[name], torch.export.Dim.DYNAMIC)
        for name in stream.inputs(example, 0)
    ]
    program = torch.export.export(model, tensors_of(stream, example, 0), dynamic_shapes=axes)
    directory.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, directory / files.MODEL)
    expected = {}
    if stream.trains:
        expected["f32_losses"] = eager_losses(stream, torch.float32)
        expected["f64_losses"] = eager_losses(stream, torch.float64)
    else:
        with torch.no_grad():
            for number, shape in enumerate(stream.shapes()):
                outputs = tree_leaves(model(*tensors_of(stream, shape, number)))
                expected |= answers.sample(number, outputs)
    save_file(expected, directory / files.EXPECTED)

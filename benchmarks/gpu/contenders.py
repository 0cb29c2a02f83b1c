"""How each contender compiles a model on the GPU, through its Python entry and at its best."""

import copy
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from benchmarks.results import FRIT, FRIT_BACKEND, INDUCTOR
from benchmarks.training_settings import LEARNING_RATE

EAGER = "eager"
CONTENDERS = [FRIT, FRIT_BACKEND, EAGER, INDUCTOR]
# Takes a batch. A training step returns its loss, and does not wait for it.
Run = Callable[..., Any]


@dataclass(frozen=True)
class Job:
    model: nn.Module
    program: ExportedProgram
    has_varying_shapes: bool
    # For each of Frit's entries.
    frit_options: dict[str, Any]


def _under_torch_compile(contender: str, model: nn.Module, job: Job) -> Run:
    if contender == EAGER:
        return model
    settings: dict[str, Any] = {"fullgraph": True, "dynamic": job.has_varying_shapes}
    if contender == INDUCTOR:
        return torch.compile(model, mode="reduce-overhead", **settings)
    # A bundle is not installed, so PyTorch cannot find the backend by its name.
    backend = importlib.import_module("frit._torch.backend").backend
    return torch.compile(
        model, backend=backend, options={"strict": True, **job.frit_options}, **settings
    )


def inference(contender: str, job: Job) -> Run:
    if contender == FRIT:
        return importlib.import_module("frit").compile(job.program, "cuda", **job.frit_options)
    return _under_torch_compile(contender, job.model, job)


def training(contender: str, job: Job) -> Run:
    """AdamW on f32 weights, with the forward pass in bf16."""
    if contender == FRIT:
        frit = importlib.import_module("frit")
        return frit.Trainer(
            job.program, "cuda", lr=LEARNING_RATE, precision="bf16", **job.frit_options
        ).step
    model = copy.deepcopy(job.model).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    forward = _under_torch_compile(contender, model, job)

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(*batch)
        loss.backward()
        optimizer.step()
        # The next replay of a CUDA graph writes over its results.
        return loss.detach().clone()

    return step

"""Compares torch.compile's Frit backend with eager, on batches whose shapes vary.

It also divides the first call's time between PyTorch's tracing and Frit.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from frit._torch import backend, region
from torch import Tensor, nn

from benchmarks.streams import models
from benchmarks.streams.traffic import STREAMS

ROUNDS = 5
NUM_SHAPES = 8
Batches = Sequence[Sequence[Tensor]]


def small_mlp() -> tuple[nn.Module, Batches]:
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 10))
    return model.eval(), [(torch.randn(rows, 64),) for rows in range(2, 2 + NUM_SHAPES)]


def from_stream(name: str) -> tuple[nn.Module, Batches]:
    stream = STREAMS[f"{name}-stream"]
    # Dynamo has another graph for a size of 1, and for sizes that are equal.
    shapes = [shape for shape in stream.shapes() if len({1, *shape}) == 1 + len(shape)]
    inputs = (stream.inputs(shape, 0).values() for shape in shapes[:NUM_SHAPES])
    return models.build(stream), [tuple(map(torch.from_numpy, each)) for each in inputs]


def seconds_for(model: nn.Module, run: Callable[..., Any], batches: Batches) -> float:
    start = time.perf_counter()
    with torch.set_grad_enabled(model.training):
        for batch in batches:
            result = run(*batch)
            if model.training:
                model.zero_grad()
                result.backward()
    return time.perf_counter() - start


@contextmanager
def timing(owner: Any, name: str, seconds: list[float]) -> Iterator[None]:
    original = getattr(owner, name)

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = original(*args)
        seconds.append(time.perf_counter() - start)
        return result

    setattr(owner, name, timed)
    try:
        yield
    finally:
        setattr(owner, name, original)


def measure(model: nn.Module, batches: Batches) -> str:
    torch.compiler.reset()
    for tensor in batches[0]:
        varying = [a for a in range(tensor.dim()) if a < 2 or tensor.dim() == 4]
        torch._dynamo.maybe_mark_dynamic(tensor, varying)
    compiled = torch.compile(model, backend="frit", fullgraph=True, options={"strict": True})
    in_frit: list[float] = []
    with timing(backend, "compile_regions", in_frit), timing(region.Region, "__call__", in_frit):
        first = seconds_for(model, compiled, batches[:1])
    repeats = 1 + int(0.2 / seconds_for(model, model, batches))
    turns = [
        [seconds_for(model, run, list(batches) * repeats) for run in (model, compiled)]
        for _ in range(ROUNDS + 1)
    ]
    eager, frit = (
        1e3 * statistics.median(times) / len(batches) / repeats
        for times in zip(*turns[1:], strict=True)
    )
    tracing = first - sum(in_frit)
    figures = (eager, frit, eager / frit, tracing, sum(in_frit), sum(in_frit) / tracing)
    return " | ".join(f"{figure:.3g}" for figure in figures)


def main() -> None:
    torch.manual_seed(0)
    # PyTorch imports much of itself in a first compilation.
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(2))
    print("| model | eager ms | Frit ms | speed-up | tracing, s | Frit's compile, s | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    print(f"| small MLP | {measure(*small_mlp())} |", flush=True)
    for name in ("minilm", "mobilenet_v2", "bert_mini_step"):
        print(f"| {name} | {measure(*from_stream(name))} |", flush=True)


if __name__ == "__main__":
    main()

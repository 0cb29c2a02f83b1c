"""How each peer compiles and runs a training step.

`python -m benchmarks.training_peers WORKLOAD THREADS` prints eager's memory as JSON.
"""

import copy
import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.peers import require_vector_isa
from benchmarks.training_settings import LEARNING_RATE


@dataclass(frozen=True)
class Trainer:
    step: Callable[[], float]
    # Goes back to the initial weights and optimizer state.
    restore: Callable[[], None]
    compile_ms: float


def warmed_up(step: Callable[[], float], restore: Callable[[], None], start: float) -> Trainer:
    step()
    return Trainer(step, restore, 1e3 * (time.perf_counter() - start))


def pytorch_trainer(model: Any) -> tuple[Callable[..., float], Any]:
    """A step, which takes a batch, and its optimizer."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)

    def step(*inputs: Any) -> float:
        optimizer.zero_grad()
        loss = model(*inputs)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, optimizer


def pytorch_step(model: Any, inputs: tuple[Any, ...]) -> tuple[Callable[[], float], Any]:
    step, optimizer = pytorch_trainer(model)
    return lambda: step(*inputs), optimizer


def pytorch(name: str, threads: int, use_inductor: bool) -> Trainer:
    import torch

    from benchmarks.held_out import ALL_WORKLOADS

    torch.set_num_threads(threads)
    model, inputs = ALL_WORKLOADS[name].build()
    initial = copy.deepcopy(model.state_dict())
    start = time.perf_counter()
    compiled = torch.compile(model, fullgraph=True, dynamic=False) if use_inductor else model
    step, optimizer = pytorch_step(compiled, inputs)

    def restore() -> None:
        model.load_state_dict(initial)
        optimizer.state.clear()

    return warmed_up(step, restore, start)


def eager(name: str, threads: int) -> Trainer:
    return pytorch(name, threads, use_inductor=False)


def inductor(name: str, threads: int) -> Trainer:
    trainer = pytorch(name, threads, use_inductor=True)
    require_vector_isa()
    return trainer


def xla(name: str, threads: int) -> Trainer:
    import jax

    from benchmarks.held_out import ALL_WORKLOADS
    from benchmarks.xla_training import initial_state, training_step

    model, inputs = ALL_WORKLOADS[name].build()
    parameters = {key: value.detach().numpy() for key, value in model.model.named_parameters()}
    batch = jax.device_put([tensor.numpy() for tensor in inputs])
    state = initial_state(parameters)
    function = training_step(ALL_WORKLOADS[name].model_name)

    def step() -> float:
        nonlocal state
        state, loss = function(state, *batch)
        return float(loss)

    def restore() -> None:
        nonlocal state
        state = initial_state(parameters)

    return warmed_up(step, restore, time.perf_counter())


TRAINING_PEERS = {peer.__name__: peer for peer in [eager, inductor, xla]}


def eager_memory(name: str, threads: int) -> dict[str, int]:
    import torch
    import torchvision  # noqa: F401  Its size belongs to the idle figure.

    from benchmarks.held_out import ALL_WORKLOADS

    def peak_bytes() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    torch.set_num_threads(threads)
    idle_bytes = peak_bytes()
    step, _ = pytorch_step(*ALL_WORKLOADS[name].build())
    for _ in range(5):
        step()
    return {"peak_rss_bytes": peak_bytes(), "idle_rss_bytes": idle_bytes}


if __name__ == "__main__":
    print(json.dumps(eager_memory(sys.argv[1], int(sys.argv[2]))))

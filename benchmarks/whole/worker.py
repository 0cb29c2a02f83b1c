"""A contender's process."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchmarks.bench import serve
from benchmarks.peers import onnxruntime_loader
from benchmarks.results import FRIT
from benchmarks.whole.models import EXPORT, LEARNING_RATE, MODELS, ONNX, Inputs, module_and_cases
from benchmarks.worker import median_ms

ONNX_RUNTIME, EAGER = "onnxruntime", "eager"
Run = Callable[[Inputs], Any]


def _eager_step(module: torch.nn.Module) -> Run:
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)

    def step(inputs: Inputs) -> float:
        optimizer.zero_grad()
        loss = module(**inputs)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


class Worker:
    def __init__(self, contender: str, threads: int) -> None:
        self.contender, self.threads = contender, threads
        self.compiled: Any = None
        torch.set_num_threads(threads)

    def write(self, name: str, folder: str) -> None:
        module, cases = module_and_cases(name)
        MODELS[name].write(module, next(iter(cases.values())), Path(folder))

    def load(self, name: str, folder: str) -> dict[str, float]:
        """Runs each case once, and saves its outputs."""
        module, self.cases = module_and_cases(name)
        start = time.perf_counter()
        self.run = self._runner(module, Path(folder), MODELS[name].trains)
        outputs, seconds = {}, 0.0
        for case, inputs in self.cases.items():
            for index, output in enumerate(pytree.tree_leaves(self.run(inputs))):
                outputs[f"{case}, {index}"] = np.array(output)
            seconds = seconds or time.perf_counter() - start
        np.savez(Path(folder, f"{self.contender}.npz"), allow_pickle=False, **outputs)
        return {"seconds": seconds, "compilations": getattr(self.compiled, "compilations", 0)}

    def time(self) -> dict[str, float]:
        return {
            case: median_ms(functools.partial(self.run, x), 0.3) for case, x in self.cases.items()
        }

    def _runner(self, module: Any, folder: Path, trains: bool) -> Run:
        if self.contender == ONNX_RUNTIME:
            session = onnxruntime_loader(self.threads)(folder / ONNX)
            return lambda inputs: session({name: x.numpy() for name, x in inputs.items()})
        if self.contender != FRIT:
            return _eager_step(module) if trains else torch.inference_mode()(lambda x: module(**x))
        import frit

        path = folder / EXPORT if (folder / EXPORT).exists() else folder / ONNX
        if trains:
            self.compiled = frit.Trainer(
                path, optimizer="adam", lr=LEARNING_RATE, threads=self.threads
            )
            return lambda inputs: self.compiled.step(**inputs)
        self.compiled = frit.compile(path, threads=self.threads, kernel_cache=False)
        return lambda inputs: self.compiled(**inputs)


if __name__ == "__main__":
    serve(Worker(sys.argv[1], int(sys.argv[2])))

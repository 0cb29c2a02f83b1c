"""A contender's process."""

import ctypes
import re
import sys
import time
from pathlib import Path

import safetensors.torch
import torch

from benchmarks.at_scale.jobs import JOBS, build, gpt_job
from benchmarks.at_scale.steps import step_of
from benchmarks.bench import serve


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Worker:
    def __init__(self, contender: str, threads: int) -> None:
        self.contender = contender
        torch.set_num_threads(threads)

    def export_gpt(self, rows: int, tokens: int, folder: str) -> None:
        model, (batch, *_) = build(gpt_job(rows, tokens))
        program = torch.export.export(model, tuple(batch.values()))
        torch.export.save(program, Path(folder, "model.pt2"))
        safetensors.torch.save_file(batch, Path(folder, "data.safetensors"))

    def memory_of_gpt(self, tokens: int) -> list[int]:
        """The peak, and what training has added to it once PyTorch's code was loaded."""
        # The first optimizer imports much of it.
        torch.optim.AdamW([torch.zeros(1)], fused=True).step()
        before, job = _peak_bytes(), gpt_job(1, tokens)
        model, batches = build(job)
        step = step_of(self.contender, model, job.learning_rate)
        for batch in batches:
            step(batch)
        return [_peak_bytes(), _peak_bytes() - before]

    def load(self, name: str) -> dict[str, object]:
        """Takes the first pass over the batches, with all the compiling that it needs."""
        job = JOBS[name]
        model, self.batches = build(job)
        start = time.perf_counter()
        self.step = step_of(self.contender, model, job.learning_rate, job.varies)
        losses = list(map(self.step, self.batches))
        seconds = time.perf_counter() - start
        # This malloc would keep all that tracing took, which leaves the others no room.
        ctypes.CDLL(None).malloc_trim(0)
        return {"losses": losses, "seconds": seconds}

    def time(self) -> dict[str, float]:
        start = time.perf_counter()
        for batch in self.batches:
            self.step(batch)
        return {"ms": 1e3 * (time.perf_counter() - start) / len(self.batches)}


if __name__ == "__main__":
    serve(Worker(sys.argv[1], int(sys.argv[2])))

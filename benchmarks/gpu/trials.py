"""One workload in one dtype on the GPU: its export, and each contender's check and timing."""

import copy
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.floor import count_bytes, count_flops
from benchmarks.gpu import contenders
from benchmarks.gpu.workloads import SCALES, requests_of
from benchmarks.results import INDUCTOR, Measurement
from benchmarks.streams.traffic import STREAMS
from benchmarks.training_settings import TRAINING
from benchmarks.workloads import Workload

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
CALLS_BETWEEN_WAITS = 10
CHECKED_STEPS = 4
# Of the largest loss. A step lowers the loss by several times as much.
LOSS_TOLERANCE = 0.01
Batch = tuple[Tensor, ...]


def median_ms(work: Callable[[], object], seconds: float) -> float:
    """The time until the GPU has finished it."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def _converted(batch: Sequence[Tensor], dtype: torch.dtype) -> Batch:
    return tuple(x.to("cuda", dtype if x.is_floating_point() else x.dtype) for x in batch)


def _used_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


class InferenceTrial:
    """The time is that of a call, or of a stream's mean request."""

    def __init__(self, workload: Workload, dtype: str, frit_options: dict[str, Any]) -> None:
        torch.set_grad_enabled(False)
        with torch.device("cuda"):
            model, example = workload.build(SCALES[workload.kind])
        model, example = model.to(DTYPES[dtype]), _converted(example, DTYPES[dtype])
        stream = STREAMS.get(workload.name)
        axes = [dict.fromkeys(range(x.dim()), torch.export.Dim.DYNAMIC) for x in example]
        program = torch.export.export(model, example, dynamic_shapes=axes if stream else None)
        self.job = contenders.Job(model, program, stream is not None, frit_options)
        self.flops, self.bytes = (0, 0) if stream else (count_flops(program), count_bytes(program))
        self._batches = (
            [_converted(x, DTYPES[dtype]) for x in requests_of(stream)] if stream else [example]
        )
        if not stream:
            for x in example:
                # Inductor would otherwise copy it before each replay.
                torch._dynamo.mark_static_address(x)
        self._runs: dict[str, contenders.Run] = {}

        # The reference is eager in f32, on the same rounded weights and inputs. In bf16 a
        # contender may be twice as far from it as eager is, or one unit in the last place.
        wide = copy.deepcopy(model).float()
        self._expected = [tree_leaves(wide(*_converted(x, torch.float32))) for x in self._batches]
        self._tolerance = TOLERANCE if dtype == "f32" else max(2 * self._error_of(model), 2**-7)

    def check(self, contender: str) -> Measurement:
        """Other trials may be using the GPU. For a stream, compiling includes the first pass."""
        start = time.perf_counter()
        run = self._runs[contender] = contenders.inference(contender, self.job)
        with torch._inductor.config.patch(freezing=contender == INDUCTOR):
            for batch in self._batches:
                run(*batch)
        torch.cuda.synchronize()
        compile_ms = 1e3 * (time.perf_counter() - start)
        # By the third pass each contender replays what it has recorded.
        error = max(self._error_of(run) for _ in range(2))
        return Measurement(compile_ms, error, self._tolerance)

    def time(self, contender: str, seconds: float) -> float:
        run, is_stream = self._runs[contender], len(self._batches) > 1
        batches = self._batches if is_stream else CALLS_BETWEEN_WAITS * self._batches

        def work() -> None:
            for batch in batches:
                run(*batch)

        return median_ms(work, seconds) / len(batches)

    def _error_of(self, run: contenders.Run) -> float:
        return max(
            relative_error(actual, wanted)
            for batch, expected in zip(self._batches, self._expected, strict=True)
            for actual, wanted in zip(tree_leaves(run(*batch)), expected, strict=True)
        )


class TrainingTrial:
    """It needs the GPU to itself throughout, to see how much memory a contender takes."""

    def __init__(self, workload: Workload, _dtype: str, frit_options: dict[str, Any]) -> None:
        with torch.device("cuda"):
            model, self._batch = workload.build(SCALES[TRAINING])
        program = torch.export.export(model, self._batch)
        self.job = contenders.Job(model, program, False, frit_options)
        self.flops = self.bytes = 0
        self._steps: dict[str, contenders.Run] = {}
        reference = contenders.training(contenders.EAGER, self.job)
        self._expected = torch.stack([reference(*self._batch) for _ in range(CHECKED_STEPS)])

    def check(self, contender: str) -> Measurement:
        gc.collect()
        torch.cuda.empty_cache()
        before, start = _used_bytes(), time.perf_counter()
        step = self._steps[contender] = contenders.training(contender, self.job)
        losses = [step(*self._batch)]
        torch.cuda.synchronize()
        compile_ms = 1e3 * (time.perf_counter() - start)
        for _ in range(1, CHECKED_STEPS):
            # So that only what a step needs is counted, and not what compiling did.
            torch.cuda.empty_cache()
            losses.append(step(*self._batch))
        error = relative_error(torch.stack(losses), self._expected)
        return Measurement(compile_ms, error, LOSS_TOLERANCE, gpu_bytes=_used_bytes() - before)

    def time(self, contender: str, seconds: float) -> float:
        def work() -> None:
            for _ in range(CALLS_BETWEEN_WAITS):
                self._steps[contender](*self._batch)

        return median_ms(work, seconds) / CALLS_BETWEEN_WAITS

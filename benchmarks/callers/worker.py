"""A contender's process. It keeps some requests in flight, and counts those that end."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks import files
from benchmarks.bench import serve
from benchmarks.peers import openvino_compiler
from benchmarks.results import FRIT

SECONDS = 0.7


def rate_of(request: Callable[[], object]) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + SECONDS:
        request()
        count += 1
    return count / (time.perf_counter() - start)


class Worker:
    def __init__(self, contender: str, threads: int) -> None:
        self.contender, self.threads = contender, threads

    def load(self, folder: str, callers: list[int]) -> None:
        self.callers, self.inputs = callers, load_file(Path(folder, files.INPUTS))
        if self.contender == FRIT:
            import frit

            self.model = frit.compile(Path(folder, files.MODEL), threads=self.threads)
            return
        compile_model = openvino_compiler(self.threads, "f32", "THROUGHPUT")
        self.model = compile_model(Path(folder, files.ONNX_MODEL))

    def serve(self) -> dict[str, float]:
        if self.contender != FRIT:
            # With no count it takes the one that it finds best.
            return {
                f"rate {count}": self._asynchronous_rate(count) for count in (0, self.callers[-1])
            }
        figures: dict[str, float] = {}
        for count in self.callers:
            with ThreadPoolExecutor(count) as callers:
                rates = list(callers.map(rate_of, [lambda: self.model.run(self.inputs)] * count))
            figures |= {f"rate {count}": sum(rates), f"fairness {count}": min(rates) / max(rates)}
        return figures

    def _asynchronous_rate(self, in_flight: int) -> float:
        import openvino as ov

        queue = ov.AsyncInferQueue(self.model, in_flight)
        start, count = time.perf_counter(), 0
        # Whole rounds, so that no stream is idle at the end.
        while time.perf_counter() < start + SECONDS or count % len(queue) != 0:
            queue.start_async(self.inputs, share_inputs=True)
            count += 1
        queue.wait_all()
        return count / (time.perf_counter() - start)


if __name__ == "__main__":
    serve(Worker(sys.argv[1], int(sys.argv[2])))

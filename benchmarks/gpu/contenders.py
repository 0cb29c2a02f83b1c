"""One workload in one dtype on the GPU: its export, and each contender's check and timing."""

import copy
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves

from benchmarks import files
from benchmarks.accuracy import TOLERANCE, worst_error
from benchmarks.floor import count_bytes, count_flops
from benchmarks.results import FRIT, INDUCTOR, Measurement
from benchmarks.workloads import Workload

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
SCALES = {"fusion": 16, "inference": 32}
EAGER = "eager"
FRIT_TIMEOUT_SECONDS = 120


def replay_ms(run: Callable[[], object], seconds: float) -> float:
    """Times as `frit bench` does: the median of replays of a CUDA graph, each waited for."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    stream = torch.cuda.current_stream()
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        graph.replay()
        stream.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def converted(inputs: Sequence[torch.Tensor], dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)


class Trial:
    def __init__(self, workload: Workload, dtype: str, directory: Path, frit: list[str]) -> None:
        """`frit` is the binary, and then any flags for it."""
        self.directory = directory
        self.frit = frit
        with torch.device("cuda"):
            model, inputs = workload.build(SCALES[workload.kind])
        self.model = model.to(DTYPES[dtype])
        self.inputs = converted(inputs, DTYPES[dtype])
        del inputs
        self.runs: dict[str, Callable[[], object]] = {EAGER: lambda: self.model(*self.inputs)}
        self._export()

        # The reference is eager in f32, on the same rounded weights and inputs. In bf16 a
        # contender may be twice as far from it as eager is, or one unit in the last place.
        wide_model = copy.deepcopy(self.model).float()
        self.expected = self._named(wide_model(*converted(self.inputs, torch.float32)))
        self.tolerance = TOLERANCE
        if dtype != "f32":
            self.tolerance = max(2 * self._error(self.runs[EAGER]()), 2**-7)

    def check(self, contender: str) -> Measurement:
        """Compiles and compares. Other trials may be using the GPU."""
        measurement = Measurement(tolerance=self.tolerance)
        if contender == FRIT:
            outputs = self.directory / "outputs.safetensors"
            self._call_frit("run", f"--outputs={outputs}")
            measurement.error = worst_error(load_file(outputs, device="cuda"), self.expected)
            outputs.unlink()
        else:
            start = time.perf_counter()
            if contender == INDUCTOR:
                compiled = torch.compile(self.model, fullgraph=True, dynamic=False)
                self.runs[INDUCTOR] = lambda: compiled(*self.inputs)
            actual = self.runs[contender]()
            torch.cuda.synchronize()
            measurement.compile_ms = 1e3 * (time.perf_counter() - start)
            measurement.error = self._error(actual)
        return measurement

    def time(self, contender: str, measurement: Measurement, seconds: float) -> None:
        """Needs the GPU to itself."""
        if contender != FRIT:
            measurement.slice_medians_ms.append(replay_ms(self.runs[contender], seconds))
            return
        report = json.loads(self._call_frit("bench", f"--seconds={seconds}", "--json"))
        measurement.compile_ms = report["compile_ms"]
        measurement.kernels = report["kernels"]
        measurement.slice_medians_ms.append(report["median_ms"])

    def _export(self) -> None:
        program = torch.export.export(self.model, self.inputs)
        self.output_names = program.graph_signature.user_outputs
        self.flops, self.bytes = count_flops(program), count_bytes(program)
        # The archive would hold a second copy of them.
        program.example_inputs = None
        self.directory.mkdir(parents=True, exist_ok=True)
        torch.export.save(program, self.directory / files.MODEL)
        named_inputs = dict(zip(program.graph_signature.user_inputs, self.inputs, strict=True))
        save_file(named_inputs, self.directory / files.INPUTS)

    def _named(self, outputs: object) -> dict[str, torch.Tensor]:
        return dict(zip(self.output_names, tree_leaves(outputs), strict=True))

    def _error(self, outputs: object) -> float:
        return worst_error(self._named(outputs), self.expected)

    def _call_frit(self, verb: str, *flags: str) -> str:
        command = [self.frit[0], verb, str(self.directory / files.MODEL), "--target=cuda"]
        command += [f"--inputs={self.directory / files.INPUTS}", *self.frit[1:], *flags]
        with tempfile.TemporaryDirectory() as empty:
            done = subprocess.run(
                command,
                env={**os.environ, "FRIT_CACHE_DIR": empty, "CUDA_CACHE_PATH": empty},
                capture_output=True,
                text=True,
                timeout=FRIT_TIMEOUT_SECONDS,
            )
        if done.returncode != 0:
            raise RuntimeError(f"frit {verb}, status {done.returncode}: {done.stderr[-400:]}")
        return done.stdout

"""Starts and drives the contenders' processes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file

from benchmarks import files
from benchmarks.accuracy import BF16_TOLERANCE, check_losses, worst_error
from benchmarks.export import export_onnx
from benchmarks.results import OPENVINO, OPENVINO_BF16, EagerMemory, Measurement, Memory
from benchmarks.schedule import ContenderError
from benchmarks.training_settings import CHECKED_STEPS, LEARNING_RATE
from benchmarks.worker_process import TIMEOUT_SECONDS, TIMING_ENVIRONMENT, WorkerProcess, last_line
from benchmarks.workloads import Workload

ONNX_PEERS = ("onnxruntime", OPENVINO, OPENVINO_BF16)
# ONNX Runtime has no such setting.
AVX2_ENVIRONMENT = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Frit:
    binary: Path
    directory: Path
    threads: int
    trains: bool
    forces_avx2: bool
    in_bf16: bool = False

    def start(self) -> Measurement:
        # Memory is measured under the default malloc, because the tuned one never gives any back.
        report = self._bench(seconds=0.05, environment={})
        accuracy = self._check_losses() if self.trains else self._check_outputs()
        if self.in_bf16:
            accuracy["tolerance"] = BF16_TOLERANCE
        return Measurement(
            compile_ms=report["compile_ms"],
            memory=Memory(report["peak_rss_bytes"], report["weight_bytes"], report["arena_bytes"]),
            kernels=report["kernels"],
            **accuracy,
        )

    def _check_losses(self) -> dict[str, Any]:
        flags = [f"--steps={CHECKED_STEPS}", f"--lr={LEARNING_RATE}", "--log_every=1"]
        losses = re.findall(r" loss (\S+)", self._call("train", flags, environment={}))
        if len(losses) != CHECKED_STEPS:
            raise ContenderError(f"frit train printed {len(losses)} of {CHECKED_STEPS} losses")
        return check_losses(list(map(float, losses)), load_file(self.directory / files.EXPECTED))

    def _check_outputs(self) -> dict[str, Any]:
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as outputs:
            self._call("run", [f"--outputs={outputs.name}"], environment={})
            try:
                actual = load_file(outputs.name)
            except (OSError, SafetensorError) as error:
                raise ContenderError(f"frit run wrote no readable outputs: {error}") from error
        return {"error": worst_error(actual, load_file(self.directory / files.EXPECTED))}

    def time_slice(self, seconds: float) -> float:
        return self._bench(seconds, TIMING_ENVIRONMENT)["median_ms"]

    def close(self) -> None:
        pass

    def _bench(self, seconds: float, environment: Mapping[str, str]) -> dict[str, Any]:
        flags = [f"--seconds={seconds}", "--json", *(["--train"] if self.trains else [])]
        output = self._call("bench", flags, environment)
        try:
            return json.loads(output)
        except json.JSONDecodeError as error:
            raise ContenderError(f"frit bench printed no JSON: {error}") from error

    def _call(self, verb: str, flags: list[str], environment: Mapping[str, str]) -> str:
        # A direct child would inherit this process's peak memory; a child of `timeout` does not.
        command = ["timeout", "--foreground", str(TIMEOUT_SECONDS), str(self.binary), verb]
        inputs = f"--{'data' if verb == 'train' else 'inputs'}={self.directory / files.INPUTS}"
        command += [str(self.directory / files.MODEL), inputs]
        command += [f"--threads={self.threads}", *flags]
        command += ["--precision=bf16"] if self.in_bf16 else []
        if self.forces_avx2:
            command.append("--arch=avx2")
            environment = {**environment, **AVX2_ENVIRONMENT}
        done = subprocess.run(
            command, env={**os.environ, **environment}, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise ContenderError(f"frit {verb}, status {done.returncode}: {last_line(done.stderr)}")
        return done.stdout


def measure_eager_memory(workload: str, threads: int) -> EagerMemory:
    """In a process of its own, under the default malloc."""
    command = [sys.executable, "-m", "benchmarks.training_peers", workload, str(threads)]
    return EagerMemory(**json.loads(subprocess.check_output(command)))


def ensure_onnx(directory: Path) -> None:
    try:
        export_onnx(directory)
    except RuntimeError as error:
        raise ContenderError(f"ONNX export: {last_line(str(error))}") from error


class Peer:
    def __init__(self, name: str, workload: Workload, directory: Path, threads: int) -> None:
        self.name = name
        self.directory = directory
        self.arguments = [workload.name, str(directory), str(threads)]
        self.environment = TIMING_ENVIRONMENT | (AVX2_ENVIRONMENT if workload.forces_avx2 else {})
        self.process: WorkerProcess | None = None

    def start(self) -> Measurement:
        if self.name in ONNX_PEERS:
            ensure_onnx(self.directory)
        log = self.directory / f"{self.name}.log"
        self.process = WorkerProcess(
            "benchmarks.worker", self.name, self.arguments, self.environment, log
        )
        measurement = Measurement(**self.process.receive())
        if self.name == OPENVINO_BF16:
            measurement.tolerance = BF16_TOLERANCE
        return measurement

    def time_slice(self, seconds: float) -> float:
        assert self.process
        return self.process.ask(seconds)["median_ms"]

    def close(self) -> None:
        if self.process:
            self.process.close()

"""Starts and drives the contenders' processes."""

import contextlib
import json
import os
import re
import select
import signal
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
from benchmarks.results import INDUCTOR, EagerMemory, Measurement, Memory
from benchmarks.schedule import ContenderError
from benchmarks.training_settings import CHECKED_STEPS, LEARNING_RATE
from benchmarks.workloads import Workload

TIMEOUT_SECONDS = 600
ONNX_PEERS = ("onnxruntime", "openvino")
# Page faults on fresh outputs can cost more than the kernel, so malloc keeps what it has mapped.
TIMING_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1"
}
# ONNX Runtime has no such setting.
AVX2_ENVIRONMENT = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1]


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


class Peer:
    """A worker process, stopped outside its turns because idle thread pools spin."""

    def __init__(self, name: str, workload: Workload, directory: Path, threads: int) -> None:
        self.name = name
        self.forces_avx2 = workload.forces_avx2
        self.directory = directory
        self.arguments = [name, workload.name, str(directory), str(threads)]
        self.log = directory / f"{name}.log"
        self.scratch = tempfile.TemporaryDirectory(prefix="frit-peer-")
        self.process: subprocess.Popen[str] | None = None

    def start(self) -> Measurement:
        if self.name in ONNX_PEERS:
            try:
                export_onnx(self.directory)
            except RuntimeError as error:
                raise ContenderError(f"ONNX export: {last_line(str(error))}") from error
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", *self.arguments],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=1,
                text=True,
                process_group=0,
            )
        return Measurement(**self._receive_and_stop())

    def time_slice(self, seconds: float) -> float:
        assert self.process and self.process.stdin
        self._signal(signal.SIGCONT)
        # A dead worker is reported, with its log, when its reply is missing.
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), f"{seconds}\n".encode())
        return self._receive_and_stop()["median_ms"]

    def close(self) -> None:
        if self.process:
            self._signal(signal.SIGKILL)
            self.process.communicate()
        self.scratch.cleanup()

    def _environment(self) -> dict[str, str]:
        environment = {
            **os.environ,
            **TIMING_ENVIRONMENT,
            **(AVX2_ENVIRONMENT if self.forces_avx2 else {}),
            # Empty caches. Inductor keeps its precompiled headers under TMPDIR.
            "TMPDIR": self.scratch.name,
            "TORCHINDUCTOR_CACHE_DIR": self.scratch.name,
        }
        if self.name == INDUCTOR:
            # Without it, conda-forge's Inductor fails its vector check and emits scalar code.
            environment["LD_PRELOAD"] = str(Path(sys.prefix, "lib", "libsleef.so.3"))
        return environment

    def _receive_and_stop(self) -> dict[str, Any]:
        assert self.process and self.process.stdout
        if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            self._signal(signal.SIGKILL)
            raise ContenderError(f"no reply in {TIMEOUT_SECONDS} s")
        reply = self.process.stdout.readline()
        if not reply:
            status = self.process.wait()
            raise ContenderError(f"status {status}: {last_line(self.log.read_text())}")
        self._signal(signal.SIGSTOP)
        return json.loads(reply)

    def _signal(self, number: signal.Signals) -> None:
        """Signals the worker's whole group, which includes Inductor's compile workers."""
        assert self.process
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

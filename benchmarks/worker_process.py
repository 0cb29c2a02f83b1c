"""A contender's process, which answers lines of JSON."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.results import INDUCTOR
from benchmarks.schedule import ContenderError

TIMEOUT_SECONDS = 600
# Page faults on fresh outputs can cost more than the kernel, so malloc keeps what it has mapped.
TIMING_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1"
}


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1]


class WorkerProcess:
    """It is stopped after each reply, because idle thread pools spin."""

    def __init__(
        self,
        module: str,
        name: str,
        arguments: list[str],
        environment: Mapping[str, str],
        log: Path,
    ) -> None:
        self.log = log
        self.scratch = tempfile.TemporaryDirectory(prefix="frit-peer-")
        # Empty caches. Inductor keeps its precompiled headers under TMPDIR.
        defaults = {"TMPDIR": self.scratch.name, "TORCHINDUCTOR_CACHE_DIR": self.scratch.name}
        if name == INDUCTOR:
            # Without it, conda-forge's Inductor fails its vector check and emits scalar code.
            defaults["LD_PRELOAD"] = str(Path(sys.prefix, "lib", "libsleef.so.3"))
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, name, *arguments],
                env={**os.environ, **defaults, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=1,
                text=True,
                process_group=0,
            )

    def ask(self, question: object, timeout_seconds: int | None = TIMEOUT_SECONDS) -> Any:
        assert self.process.stdin
        self._signal(signal.SIGCONT)
        # A dead worker is reported, with its log, when its reply is missing.
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(question), file=self.process.stdin, flush=True)
        return self.receive(timeout_seconds)

    def receive(self, timeout_seconds: int | None = TIMEOUT_SECONDS) -> Any:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], timeout_seconds)[0]:
            self._signal(signal.SIGKILL)
            raise ContenderError(f"no reply in {timeout_seconds} s")
        reply = self.process.stdout.readline()
        if not reply:
            status = self.process.wait()
            raise ContenderError(f"status {status}: {last_line(self.log.read_text())}")
        self._signal(signal.SIGSTOP)
        return json.loads(reply)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self.process.communicate()
        self.scratch.cleanup()

    def _signal(self, number: signal.Signals) -> None:
        """Signals the worker's whole group, which includes Inductor's compile workers."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

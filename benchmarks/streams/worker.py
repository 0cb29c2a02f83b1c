"""One contender's process. Usage: python -m benchmarks.streams.worker NAME STREAM DIRECTORY THREADS

It replies with a line of JSON once it has loaded the model. Each line of input then names a method
of `Session`, with its arguments, and is answered with that method's result.
"""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from benchmarks import files
from benchmarks.accuracy import TOLERANCE, Array, check_losses
from benchmarks.streams import answers
from benchmarks.streams.servers import SERVERS, Server
from benchmarks.streams.traffic import STREAMS, Inputs, Shape, Stream
from benchmarks.training_settings import CHECKED_STEPS
from benchmarks.worker import median_ms


class Session:
    def __init__(self, server: Server, stream: Stream, directory: Path) -> None:
        self.server = server
        self.stream = stream
        self.shapes = stream.shapes()
        self.expected = load_file(directory / files.EXPECTED)
        self.losses: list[float] = []
        self.accuracy = {"error": 0.0, "tolerance": TOLERANCE}

    def serve(self, start: int, end: int) -> dict[str, Any]:
        """Times these requests of the stream, once each. The other figures are for all so far."""
        times = []
        for number in range(start, end):
            milliseconds, outputs = self._timed(self.stream.inputs(self.shapes[number], number))
            times.append(milliseconds)
            self._check(number, outputs)
        return {"times_ms": times, "compilations": self.server.compilations(), **self.accuracy}

    def cost_of_new_shapes(self, shapes: list[Shape]) -> list[float]:
        """For each, how many more milliseconds its first call takes than its second."""
        costs = []
        for shape in shapes:
            inputs = self.stream.inputs(shape, 0)
            costs.append(self._timed(inputs)[0] - self._timed(inputs)[0])
        return costs

    def median_ms(self, shape: Shape, seconds: float) -> float:
        inputs = self.stream.inputs(shape, 0)
        return median_ms(lambda: self.server.answer(inputs), seconds)

    def resident_bytes_after(self, shapes: list[Shape]) -> int:
        for number, shape in enumerate(shapes):
            self.server.answer(self.stream.inputs(shape, number))
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", status)[0])

    def _timed(self, inputs: Inputs) -> tuple[float, Sequence[Array]]:
        start = time.perf_counter()
        outputs = self.server.answer(inputs)
        return 1e3 * (time.perf_counter() - start), outputs

    def _check(self, number: int, outputs: Sequence[Array]) -> None:
        if not self.stream.trains:
            error = answers.error_of(number, outputs, self.expected)
            self.accuracy["error"] = max(self.accuracy["error"], error)
        elif number < CHECKED_STEPS:
            self.losses.append(outputs[0])
            self.accuracy = check_losses(self.losses, self.expected)


def main(name: str, stream: Stream, directory: Path, threads: int) -> None:
    # The frameworks print to standard output, so the replies keep it and they get standard error.
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        session = Session(SERVERS[name](stream, directory, threads), stream, directory)
        print("null", file=replies)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(session, method)(*arguments)), file=replies)


if __name__ == "__main__":
    main(sys.argv[1], STREAMS[sys.argv[2]], Path(sys.argv[3]), int(sys.argv[4]))

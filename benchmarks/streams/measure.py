"""Has the contenders serve one stream in turns, and then measures what varying shapes cost Frit."""

import itertools
import math
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import ONNX_PEERS, ensure_onnx
from benchmarks.results import FRIT, INDUCTOR
from benchmarks.schedule import SLICE_SECONDS, ContenderError
from benchmarks.streams.results import FRIT_EXACT, Growth, OneShape, Served, StreamResult
from benchmarks.streams.servers import SERVERS
from benchmarks.streams.traffic import Stream
from benchmarks.worker_process import TIMING_ENVIRONMENT, WorkerProcess

NUM_NEW_SHAPES = 41


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    # How many shapes the test of memory runs, in place of the stream's own number.
    num_shapes: int | None
    # The folder that holds the Python package `frit`.
    package: Path | None


@dataclass(frozen=True)
class Bench:
    stream: Stream
    directory: Path
    settings: Settings

    def measure(self, contenders: list[str]) -> StreamResult:
        names = [name for name in contenders if name in SERVERS]
        if self.stream.trains:
            names = [name for name in names if name not in ONNX_PEERS]
        result = StreamResult(self.stream.name, {name: Served() for name in names})
        with ExitStack() as cleanup:
            workers = self._serve_in_turns(result.served, cleanup)
            if FRIT in names and result.served[FRIT].is_correct:
                try:
                    self._measure_frit(workers[FRIT], result)
                except ContenderError as error:
                    result.failure = str(error)
        return result

    @contextmanager
    def _start(
        self, name: str, environment: Mapping[str, str] = TIMING_ENVIRONMENT
    ) -> Iterator[WorkerProcess]:
        environment = dict(environment)
        if name in ONNX_PEERS:
            ensure_onnx(self.directory)
        elif name == INDUCTOR:
            # Only its first request would be slower with an empty cache, unless it compiles again.
            environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.directory.resolve() / name)
        elif name in (FRIT, FRIT_EXACT):
            environment["PYTHONPATH"] = f"{Path(__file__).parents[2]}:{self.settings.package}"
        arguments = [self.stream.name, str(self.directory), str(self.settings.threads)]
        log = self.directory / f"{name}.log"
        process = WorkerProcess("benchmarks.streams.worker", name, arguments, environment, log)
        with closing(process):
            process.receive()
            yield process

    def _serve_in_turns(
        self, served: Mapping[str, Served], cleanup: ExitStack
    ) -> dict[str, WorkerProcess]:
        rounds, rest = self.settings.rounds, self.stream.num_requests - 1
        edges = [0, *sorted({1 + rest * turn // rounds for turn in range(rounds + 1)})]
        workers = {}
        for start, end in itertools.pairwise(edges):
            for name, record in served.items():
                if not record.is_correct:
                    continue
                try:
                    if start == 0:
                        print(f"  starting {name}", file=sys.stderr, flush=True)
                        workers[name] = cleanup.enter_context(self._start(name))
                    reply = workers[name].ask(["serve", start, end])
                except ContenderError as error:
                    record.failure = str(error)
                    continue
                record.times_ms += reply["times_ms"]
                record.compilations = reply["compilations"]
                record.error, record.tolerance = reply["error"], reply["tolerance"]
        return workers

    def _measure_frit(self, frit: WorkerProcess, result: StreamResult) -> None:
        unseen = self.stream.unseen_shapes(NUM_NEW_SHAPES)
        result.new_shape_costs_ms = frit.ask(["cost_of_new_shapes", unseen])
        with self._start(FRIT_EXACT) as exact:
            for shape in self.stream.typical_shapes():
                turns = [
                    [each.ask(["median_ms", shape, SLICE_SECONDS / 2]) for each in (frit, exact)]
                    for _ in range(self.settings.rounds)
                ]
                medians = map(statistics.median, zip(*turns, strict=True))
                result.single_shapes.append(OneShape(shape, *medians))

        count = self.settings.num_shapes or self.stream.num_shapes
        # They rise, so that the arena has to grow again and again.
        shapes = list(itertools.islice(self.stream.every_shape(), count - 1))
        largest = max(shapes + self.stream.shapes(), key=math.prod)
        sizes = []
        for run in ([*shapes, largest], [largest]):
            # Under the default malloc, because the tuned one never gives any memory back.
            with self._start(FRIT, environment={}) as fresh:
                sizes.append(fresh.ask(["resident_bytes_after", run], timeout_seconds=None))
        result.growth = Growth(count, *sizes)

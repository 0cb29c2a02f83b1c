"""Times contenders in turns, each in a process that answers calls of its methods."""

import contextlib
import json
import os
import statistics
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.building import ROOT
from benchmarks.report import number
from benchmarks.results import FRIT
from benchmarks.worker_process import TIMING_ENVIRONMENT, WorkerProcess

Times = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Bench:
    folder: Path
    package: Path
    threads: int
    rounds: int
    # The module that each worker runs.
    module: str

    @contextlib.contextmanager
    def worker(
        self, contender: str, settings: Mapping[str, str] = TIMING_ENVIRONMENT
    ) -> Iterator[WorkerProcess]:
        environment = {**settings, "PYTHONPATH": f"{self.package}{os.pathsep}{ROOT}"}
        log = self.folder / f"{contender}.log"
        worker = WorkerProcess(self.module, contender, [str(self.threads)], environment, log)
        try:
            yield worker
        finally:
            worker.close()

    def in_turns(self, workers: Mapping[str, WorkerProcess], method: str) -> Times:
        """The medians of each figure, after one round to warm up."""
        rounds = [
            {name: worker.ask([method]) for name, worker in workers.items()}
            for _ in range(self.rounds + 1)
        ]
        return {
            name: {
                figure: statistics.median(each[name][figure] for each in rounds[1:])
                for figure in figures
            }
            for name, figures in rounds[0].items()
        }


def speed_cells(
    times: Times, figure: str, contenders: tuple[str, ...], style: str = ".3g"
) -> list[str]:
    best = min(own[figure] for name, own in times.items() if name != FRIT)
    cells = [number(times.get(name, {}).get(figure), style) for name in contenders]
    return [*cells, number(best / times[FRIT][figure])]


def serve(worker: object) -> None:
    """A question is a method's name and its arguments, as a line of JSON."""
    # The frameworks print to standard output, so the replies keep it and they get standard error.
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(worker, method)(*arguments)), file=replies)

"""Measures the throughput of concurrent callers of one model, beside OpenVINO's throughput mode."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.building import build_package
from benchmarks.export import export_onnx, export_workload
from benchmarks.held_out import ALL_WORKLOADS
from benchmarks.report import header, number, row
from benchmarks.results import FRIT, OPENVINO


def measure(bench: Bench, name: str, callers: list[int]) -> None:
    folder = bench.folder / name
    export_workload(ALL_WORKLOADS[name], folder)
    export_onnx(folder)
    with contextlib.ExitStack() as stack:
        workers = {each: stack.enter_context(bench.worker(each)) for each in (FRIT, OPENVINO)}
        for worker in workers.values():
            worker.ask(["load", str(folder), callers])
        figures = bench.in_turns(workers, "serve")
    best = max(figures[OPENVINO].values())
    rates = [figures[FRIT][f"rate {count}"] for count in callers]
    cells = [f"{rate:.1f}" for rate in (*rates, best)]
    fairness = figures[FRIT][f"fairness {callers[-1]}"]
    print(row([name, *cells, number(rates[-1] / best), number(fairness)]), flush=True)


def main() -> None:
    inference = [name for name, each in ALL_WORKLOADS.items() if each.kind == "inference"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models' files")
    parser.add_argument("--models", nargs="+", choices=inference, default=inference[:6])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    callers = [1, flags.threads, 2 * flags.threads]
    with tempfile.TemporaryDirectory(prefix="frit-package-") as package:
        built = build_package(Path(package))
        module = "benchmarks.callers.worker"
        bench = Bench(flags.folder.resolve(), built, flags.threads, flags.rounds, module)
        titles = [f"Frit, {count} calling" for count in callers]
        print(header(["requests a second", *titles, "OpenVINO", "speed-up", "fairness"]))
        for name in flags.models:
            measure(bench, name, callers)


if __name__ == "__main__":
    main()

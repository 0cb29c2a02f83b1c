"""Runs the benchmark suite on Frit and its peers, and prints the results as Markdown."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from benchmarks import files, report
from benchmarks.contenders import Frit, Peer, measure_eager_memory
from benchmarks.export import export_manifest, export_workload
from benchmarks.floor import Peaks, measure_peaks
from benchmarks.peers import PEERS
from benchmarks.results import FRIT, WorkloadResult
from benchmarks.schedule import Contender, measure_in_turns
from benchmarks.training_peers import TRAINING_PEERS
from benchmarks.training_settings import TRAINING
from benchmarks.workloads import WORKLOADS, Workload

ROOT = Path(__file__).parent.parent


def names_from(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    kinds = dict.fromkeys(workload.kind for workload in WORKLOADS.values())
    contenders = [FRIT, *PEERS]
    cpu_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        type=names_from([*kinds, *WORKLOADS]),
        default=list(kinds),
        help=f"some of {', '.join([*kinds, *WORKLOADS])}, comma-separated (default: all)",
    )
    add(
        "--contenders",
        type=names_from(contenders),
        default=contenders,
        help=f"some of {', '.join(contenders)}, comma-separated (default: all)",
    )
    add("--threads", type=int, default=cpu_count, help="for each contender (default: all CPUs)")
    add("--rounds", type=int, default=5, help="time slices for each contender (default: 5)")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--frit", type=Path, metavar="PATH", help="the binary to measure (default: build it)")
    add("--export-only", type=Path, metavar="DIR", help="export the workloads here and stop")
    add("--work-dir", type=Path, metavar="DIR", help="keep exports and logs here, and reuse them")
    arguments = parser.parse_args()
    if not 1 <= arguments.threads <= cpu_count:
        parser.error(f"--threads must be from 1 to {cpu_count}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.frit and not arguments.frit.is_file():
        parser.error(f"--frit: {arguments.frit} is not a file")
    return arguments


def build_frit() -> Path:
    if subprocess.run([ROOT / "bazelw", "build", "//tools:frit"], cwd=ROOT).returncode != 0:
        sys.exit("Could not build //tools:frit.")
    return ROOT / "bazel-bin/tools/frit"


def measure_workload(
    workload: Workload, directory: Path, peaks: Peaks, arguments: argparse.Namespace
) -> WorkloadResult:
    export_workload(workload, directory)
    export_manifest(workload, directory)
    trains = workload.kind == TRAINING
    contenders: dict[str, Contender] = {}
    for name in arguments.contenders:
        if name == FRIT:
            contenders[name] = Frit(arguments.frit.resolve(), directory, arguments.threads, trains)
        elif name in TRAINING_PEERS if trains else name != "xla" or workload.kind == "fusion":
            contenders[name] = Peer(name, workload.name, directory, arguments.threads)
    manifest = json.loads((directory / files.MANIFEST).read_text())
    floor_ms = peaks.floor_ms(manifest["flops"], manifest["bytes"])
    measurements = measure_in_turns(contenders, arguments.rounds)
    eager_memory = None
    if trains and "eager" in contenders:
        eager_memory = measure_eager_memory(workload.name, arguments.threads)
    return WorkloadResult(workload.name, workload.kind, floor_ms, measurements, eager_memory)


def run_suite(workloads: list[Workload], arguments: argparse.Namespace) -> list[WorkloadResult]:
    show = partial(print, flush=True)
    peaks = measure_peaks()
    show(
        f"Median ms. Threads: {arguments.threads}, {torch.backends.cpu.get_cpu_capability()}. "
        f"The floor assumes {peaks.flops_per_second / 1e9:.0f} GFLOP/s "
        f"and {peaks.bytes_per_second / 1e9:.1f} GB/s, as measured now.\n"
    )
    show(report.time_header(arguments.contenders))
    results = []
    for workload in workloads:
        with tempfile.TemporaryDirectory(prefix="frit-export-") as scratch:
            directory = Path(arguments.work_dir or scratch, workload.name)
            results.append(measure_workload(workload, directory, peaks, arguments))
        show(report.time_row(results[-1], arguments.contenders))
    show("\n" + report.summary(results))
    if arguments.json:
        record = {"threads": arguments.threads, "peaks": peaks, "workloads": results}
        arguments.json.write_text(json.dumps(record, default=asdict, indent=2) + "\n")
    return results


def main() -> int:
    arguments = parse_arguments()
    workloads = [
        workload
        for workload in WORKLOADS.values()
        if workload.name in arguments.workloads or workload.kind in arguments.workloads
    ]
    if arguments.export_only:
        for workload in workloads:
            export_workload(workload, arguments.export_only / workload.name)
        return 0
    if FRIT in arguments.contenders and not arguments.frit:
        arguments.frit = build_frit()
    # Every contender inherits the same CPUs.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    torch.set_num_threads(arguments.threads)
    results = run_suite(workloads, arguments)
    frit_ran = FRIT in arguments.contenders
    return int(frit_ran and not all(result.measurements[FRIT].is_correct for result in results))


if __name__ == "__main__":
    sys.exit(main())

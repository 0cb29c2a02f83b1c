"""Runs the benchmark suite on Frit and its peers, and prints the results as Markdown."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict, astuple, replace
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import files, report
from benchmarks.contenders import Frit, Peer, measure_eager_memory
from benchmarks.export import export_manifest, export_workload
from benchmarks.floor import Peaks, measure_peaks
from benchmarks.held_out import ALL_WORKLOADS, HELD_OUT
from benchmarks.page import write_page
from benchmarks.peers import PEERS
from benchmarks.results import (
    FRIT,
    FRIT_BASELINE,
    FRIT_BF16,
    FRIT_ONE_THREAD,
    FRITS,
    WorkloadResult,
)
from benchmarks.schedule import Contender, measure_in_turns
from benchmarks.training_peers import TRAINING_PEERS
from benchmarks.training_settings import TRAINING
from benchmarks.workloads import Workload

ROOT = Path(__file__).parent.parent
PACKAGES = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "JAX": "jax"}


def set_of(workload: Workload) -> str:
    return "held_out" if workload.name in HELD_OUT else workload.kind


def names_from(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    kinds = dict.fromkeys(map(set_of, ALL_WORKLOADS.values()))
    contenders = [name for name in (*FRITS, *PEERS) if name != FRIT_BASELINE]
    cpu_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        type=names_from([*kinds, *ALL_WORKLOADS]),
        default=list(kinds),
        help=f"some of {', '.join([*kinds, *ALL_WORKLOADS])}, comma-separated (default: all)",
    )
    add(
        "--contenders",
        type=names_from(contenders),
        default=contenders,
        help=f"some of {', '.join(contenders)}, comma-separated (default: all)",
    )
    add("--threads", type=int, default=cpu_count, help="for each contender (default: all CPUs)")
    add("--rounds", type=int, default=9, help="time slices for each contender (default: 9)")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--page", type=Path, metavar="FILE", help="also write the results into this Markdown page")
    add("--frit", type=Path, metavar="PATH", help="the binary to measure (default: build it)")
    add("--baseline", type=Path, metavar="PATH", help="another frit binary, to compare with")
    add("--export-only", type=Path, metavar="DIR", help="export the workloads here and stop")
    add("--work-dir", type=Path, metavar="DIR", help="keep exports and logs here, and reuse them")
    arguments = parser.parse_args()
    if not 1 <= arguments.threads <= cpu_count:
        parser.error(f"--threads must be from 1 to {cpu_count}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for output in filter(None, [arguments.json, arguments.page]):
        if not output.parent.is_dir():
            parser.error(f"{output.parent} is not a folder")
    for flag, binary in (("--frit", arguments.frit), ("--baseline", arguments.baseline)):
        if binary and not binary.is_file():
            parser.error(f"{flag}: {binary} is not a file")
    if arguments.baseline:
        arguments.contenders.append(FRIT_BASELINE)
    return arguments


def build_frit() -> Path:
    if subprocess.run([ROOT / "bazelw", "build", "//tools:frit"], cwd=ROOT).returncode != 0:
        sys.exit("Could not build //tools:frit.")
    return ROOT / "bazel-bin/tools/frit"


def takes_part(contender: str, workload: Workload) -> bool:
    if contender in (FRIT_BF16, FRIT_ONE_THREAD):
        return set_of(workload) in ("inference", TRAINING)
    if workload.kind == TRAINING:
        return contender in (FRIT, FRIT_BASELINE, *TRAINING_PEERS)
    if contender == "onnxruntime":
        return not workload.forces_avx2
    return contender != "xla" or workload.kind == "fusion"


def make_contender(
    name: str, workload: Workload, directory: Path, arguments: argparse.Namespace
) -> Contender:
    if name not in FRITS:
        return Peer(name, workload, directory, arguments.threads)
    threads = 1 if name == FRIT_ONE_THREAD else arguments.threads
    binary = (arguments.baseline if name == FRIT_BASELINE else arguments.frit).resolve()
    trains = workload.kind == TRAINING
    return Frit(binary, directory, threads, trains, workload.forces_avx2, name == FRIT_BF16)


def describe_run(threads: int, peaks: Peaks) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = ", ".join(f"{title} {version(package)}" for title, package in PACKAGES.items())
    return (
        f"Median ms. {processor}, {torch.backends.cpu.get_cpu_capability()}, threads: {threads}.\n"
        f"{versions}.\nThe floor assumes {peaks.flops_per_second / 1e9:.0f} GFLOP/s "
        f"and {peaks.bytes_per_second / 1e9:.1f} GB/s, as measured in this run."
    )


def measure_workload(
    workload: Workload, directory: Path, arguments: argparse.Namespace
) -> tuple[WorkloadResult, tuple[int, int]]:
    """The result, with no floor yet, and the FLOPs and bytes of one run."""
    export_workload(workload, directory)
    export_manifest(workload, directory)
    contenders = {
        name: make_contender(name, workload, directory, arguments)
        for name in arguments.contenders
        if takes_part(name, workload)
    }
    manifest = json.loads((directory / files.MANIFEST).read_text())
    measurements = measure_in_turns(contenders, arguments.rounds)
    eager_memory = None
    if set_of(workload) == TRAINING and "eager" in contenders:
        eager_memory = measure_eager_memory(workload.name, arguments.threads)
    result = WorkloadResult(workload.name, set_of(workload), 0, measurements, eager_memory)
    return result, (manifest["flops"], manifest["bytes"])


def run_suite(workloads: list[Workload], arguments: argparse.Namespace) -> list[WorkloadResult]:
    # A noisy moment would spoil one measurement of the peaks, so the best of three counts.
    peaks = [measure_peaks()]
    measured = []
    for number, workload in enumerate(workloads, 1):
        print(f"[{number}/{len(workloads)}] {workload.name}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="frit-export-") as scratch:
            directory = Path(arguments.work_dir or scratch, workload.name)
            measured.append(measure_workload(workload, directory, arguments))
        if number in (len(workloads) // 2, len(workloads)):
            peaks.append(measure_peaks())
    best = Peaks(*map(max, zip(*map(astuple, peaks), strict=True)))
    results = [replace(result, floor_ms=best.floor_ms(*work)) for result, work in measured]

    columns = [name for name in arguments.contenders if name == FRIT or name not in FRITS]
    times = [report.time_header(columns), *(report.time_row(row, columns) for row in results)]
    parts = [describe_run(arguments.threads, best), "\n".join(times), report.summary(results)]
    tables = "\n\n".join(parts)
    print(tables)
    if arguments.page:
        write_page(arguments.page, results, tables)
    if arguments.json:
        record = {"threads": arguments.threads, "peaks": best, "workloads": results}
        arguments.json.write_text(json.dumps(record, default=asdict, indent=2) + "\n")
    return results


def main() -> int:
    arguments = parse_arguments()
    workloads = [
        workload
        for workload in ALL_WORKLOADS.values()
        if workload.name in arguments.workloads or set_of(workload) in arguments.workloads
    ]
    if arguments.export_only:
        for workload in workloads:
            export_workload(workload, arguments.export_only / workload.name)
        return 0
    if set(FRITS) & set(arguments.contenders) and not arguments.frit:
        arguments.frit = build_frit()
    # Every contender inherits the same CPUs.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    torch.set_num_threads(arguments.threads)
    results = run_suite(workloads, arguments)
    frits = [
        found for result in results for name in FRITS if (found := result.measurements.get(name))
    ]
    return int(not all(frit.is_correct for frit in frits))


if __name__ == "__main__":
    sys.exit(main())

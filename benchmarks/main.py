"""Runs the benchmark suite on Frit and its peers, and prints the results as Markdown."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict, astuple, replace
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import files, report
from benchmarks.building import COMMAND, build, build_package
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
    NOT_PEERS,
    OPENVINO_BF16,
    WorkloadResult,
)
from benchmarks.schedule import Contender, measure_in_turns
from benchmarks.streams import report as stream_report
from benchmarks.streams.export import export_stream
from benchmarks.streams.measure import Bench, Settings
from benchmarks.streams.results import StreamResult
from benchmarks.streams.traffic import STREAMS, STREAMS_SET, Stream
from benchmarks.training_peers import TRAINING_PEERS
from benchmarks.training_settings import TRAINING
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import Workload

PACKAGES = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "JAX": "jax"}


def set_of(workload: Workload) -> str:
    if workload.name in UNSEEN:
        return "unseen"
    return "held_out" if workload.name in HELD_OUT else workload.kind


def names_from(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    kinds = [*dict.fromkeys(map(set_of, ALL_WORKLOADS.values())), STREAMS_SET]
    workloads = [*kinds, *ALL_WORKLOADS, *STREAMS]
    contenders = [name for name in (*FRITS, *PEERS) if name != FRIT_BASELINE]
    cpu_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    add = parser.add_argument
    add(
        "--workloads",
        type=names_from(workloads),
        default=kinds,
        help=f"some of {', '.join(workloads)}, comma-separated (default: all)",
    )
    add(
        "--contenders",
        type=names_from(contenders),
        default=contenders,
        help=f"some of {', '.join(contenders)}, comma-separated (default: all)",
    )
    add("--threads", type=int, default=cpu_count, help="for each contender (default: all CPUs)")
    add("--rounds", type=int, default=9, help="time slices for each contender (default: 9)")
    add("--shapes", type=int, metavar="N", help="how many each stream's test of memory runs")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    add("--page", type=Path, metavar="FILE", help="also write the results into this Markdown page")
    add("--frit", type=Path, metavar="PATH", help="the binary to measure (default: build it)")
    add("--package", type=Path, metavar="DIR", help="holds the streams' frit (default: build it)")
    add("--baseline", type=Path, metavar="PATH", help="another frit binary, to compare with")
    add("--export-only", type=Path, metavar="DIR", help="export the workloads here and stop")
    add("--work-dir", type=Path, metavar="DIR", help="keep exports and logs here, and reuse them")
    arguments = parser.parse_args()
    if not 1 <= arguments.threads <= cpu_count:
        parser.error(f"--threads must be from 1 to {cpu_count}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.shapes is not None and arguments.shapes < 1:
        parser.error("--shapes must be at least 1")
    if arguments.package and not (arguments.package / "frit").is_dir():
        parser.error(f"--package: {arguments.package} holds no package 'frit'")
    for output in filter(None, [arguments.json, arguments.page]):
        if not output.parent.is_dir():
            parser.error(f"{output.parent} is not a folder")
    for flag, binary in (("--frit", arguments.frit), ("--baseline", arguments.baseline)):
        if binary and not binary.is_file():
            parser.error(f"{flag}: {binary} is not a file")
    if arguments.baseline:
        arguments.contenders.append(FRIT_BASELINE)
    return arguments


def takes_part(contender: str, workload: Workload) -> bool:
    if contender in (FRIT_BF16, FRIT_ONE_THREAD):
        return set_of(workload) in ("inference", TRAINING)
    if contender == OPENVINO_BF16:
        return set_of(workload) == "inference"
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


def describe_machine(threads: int) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = ", ".join(f"{title} {version(package)}" for title, package in PACKAGES.items())
    return (
        f"{processor}, {torch.backends.cpu.get_cpu_capability()}, threads: {threads}.\n{versions}."
    )


def describe_times(peaks: Peaks) -> str:
    return (
        f"Median ms. The floor assumes {peaks.flops_per_second / 1e9:.0f} GFLOP/s "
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


def run_suite(
    workloads: list[Workload], arguments: argparse.Namespace
) -> tuple[list[WorkloadResult], Peaks]:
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
    return [replace(result, floor_ms=best.floor_ms(*work)) for result, work in measured], best


def suite_tables(results: list[WorkloadResult], peaks: Peaks, contenders: list[str]) -> list[str]:
    columns = [name for name in contenders if name == FRIT or name not in NOT_PEERS]
    times = [report.time_header(columns), *(report.time_row(row, columns) for row in results)]
    return [describe_times(peaks), "\n".join(times), report.summary(results)]


def run_streams(streams: list[Stream], arguments: argparse.Namespace) -> list[StreamResult]:
    package = arguments.package and arguments.package.resolve()
    settings = Settings(arguments.threads, arguments.rounds, arguments.shapes, package)
    results = []
    for number, stream in enumerate(streams, 1):
        print(f"[{number}/{len(streams)}] {stream.name}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="frit-export-") as scratch:
            directory = Path(arguments.work_dir or scratch, stream.name)
            export_stream(stream, directory)
            results.append(Bench(stream, directory, settings).measure(arguments.contenders))
    return results


def run_all(
    workloads: list[Workload], streams: list[Stream], arguments: argparse.Namespace
) -> bool:
    """Whether Frit ran everything, and was right."""
    # Every contender inherits the same CPUs.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    torch.set_num_threads(arguments.threads)
    results, peaks = run_suite(workloads, arguments) if workloads else ([], None)
    served = run_streams(streams, arguments)
    parts = [describe_machine(arguments.threads)]
    parts += suite_tables(results, peaks, arguments.contenders) if peaks else []
    parts += [stream_report.summary(served)] if served else []
    tables = "\n\n".join(parts)
    print(tables)
    if arguments.page:
        write_page(arguments.page, results, tables)
    if arguments.json:
        record = {
            "threads": arguments.threads,
            "peaks": peaks,
            "workloads": results,
            "streams": served,
        }
        arguments.json.write_text(json.dumps(record, default=asdict, indent=2) + "\n")
    frits = [
        found for result in results for name in FRITS if (found := result.measurements.get(name))
    ]
    return all(frit.is_correct for frit in frits) and all(each.frit_is_correct for each in served)


def main() -> int:
    arguments = parse_arguments()
    chosen = set(arguments.workloads)
    workloads = [each for each in ALL_WORKLOADS.values() if {each.name, set_of(each)} & chosen]
    streams = [each for each in STREAMS.values() if {each.name, STREAMS_SET} & chosen]
    if arguments.export_only:
        for workload in workloads:
            export_workload(workload, arguments.export_only / workload.name)
        for stream in streams:
            export_stream(stream, arguments.export_only / stream.name)
        return 0
    if workloads and set(FRITS) & set(arguments.contenders) and not arguments.frit:
        build("//tools:frit")
        arguments.frit = COMMAND
    with tempfile.TemporaryDirectory(prefix="frit-package-") as folder:
        if streams and FRIT in arguments.contenders and not arguments.package:
            arguments.package = build_package(Path(folder))
        return int(not run_all(workloads, streams, arguments))


if __name__ == "__main__":
    sys.exit(main())

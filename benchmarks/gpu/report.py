"""Formats the GPU benchmark's results as Markdown."""

from collections.abc import Sequence

from benchmarks import report
from benchmarks.report import TITLES, divide, header, number, row
from benchmarks.results import FRIT, INDUCTOR, Measurement, WorkloadResult


def table_header(contenders: Sequence[str]) -> str:
    times = [f"{TITLES[name]}, ms" for name in contenders]
    compiling = ["Frit's compile, s", "Inductor's compile, s"]
    ratios = ["speed-up over Inductor", "floor / Frit"]
    return header(["workload", *times, *ratios, *compiling, "Frit's error", "allowed"])


def table_row(result: WorkloadResult, contenders: Sequence[str]) -> str:
    """For a memory-bound workload, floor / Frit is the share of the copy bandwidth."""
    frit, inductor = (result.measurements.get(name, Measurement()) for name in (FRIT, INDUCTOR))
    return row(
        [
            result.name,
            *(report.time_cell(result.measurements.get(name), ".3f") for name in contenders),
            number(divide(inductor.median_ms, frit.median_ms)),
            number(divide(result.floor_ms, frit.median_ms), ".0%"),
            number(divide(frit.compile_ms, 1e3)),
            number(divide(inductor.compile_ms, 1e3), ".1f"),
            number(frit.error, ".1e"),
            number(frit.tolerance, ".1e"),
        ]
    )

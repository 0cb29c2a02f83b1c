"""Formats the GPU benchmark's results as Markdown."""

from collections.abc import Sequence

from benchmarks import report
from benchmarks.report import TITLES, divide, header, measured, number, row
from benchmarks.results import FRIT, INDUCTOR, WorkloadResult


def table_header(contenders: Sequence[str]) -> str:
    times = [f"{TITLES[name]}, ms" for name in contenders]
    costs = [
        "Frit's compile, s",
        "Inductor's compile, s",
        "Frit's memory, GB",
        "Inductor's memory, GB",
    ]
    ratios = ["speed-up over Inductor", "floor / Frit"]
    return header(["workload", *times, *ratios, *costs, "Frit's error", "allowed"])


def table_row(result: WorkloadResult, contenders: Sequence[str]) -> str:
    """For a memory-bound workload, floor / Frit is the share of the copy bandwidth."""
    frit, inductor = both = [measured(result, name) for name in (FRIT, INDUCTOR)]
    return row(
        [
            result.name,
            *(report.time_cell(result.measurements.get(name), ".3f") for name in contenders),
            number(divide(inductor.median_ms, frit.median_ms)),
            number(divide(result.floor_ms or None, frit.median_ms), ".0%"),
            *(number(divide(each.compile_ms, 1e3)) for each in both),
            *(number(divide(each.gpu_bytes, 1e9)) for each in both),
            number(frit.error, ".1e"),
            number(frit.tolerance, ".1e"),
        ]
    )

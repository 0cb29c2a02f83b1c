"""Formats results as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.results import FRIT, INDUCTOR, Measurement, WorkloadResult

TITLES = {
    FRIT: "Frit",
    "eager": "eager",
    INDUCTOR: "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "xla": "XLA",
}
RATIO_TITLES = ["speed-up over Inductor", "speed-up over fastest peer", "Frit / floor"]
ABSENT = "-"


def row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def header(titles: Sequence[str]) -> str:
    return row(titles) + "\n|---|" + "--:|" * (len(titles) - 1)


def number(value: float | None, style: str = ".2f") -> str:
    return ABSENT if value is None else format(value, style)


def divide(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def ratios(result: WorkloadResult) -> list[float | None]:
    """In the order of RATIO_TITLES."""
    frit = result.median_ms(FRIT)
    return [
        divide(result.median_ms(INDUCTOR), frit),
        divide(result.fastest_peer_ms(), frit),
        divide(frit, result.floor_ms),
    ]


def time_cell(measurement: Measurement | None, style: str = ".2f") -> str:
    if measurement is None:
        return ABSENT
    if measurement.failure is not None:
        return "failed"
    return number(measurement.median_ms, style) if measurement.is_correct else "wrong"


def time_header(contenders: Sequence[str]) -> str:
    return header(["workload", "floor", *(TITLES[name] for name in contenders), *RATIO_TITLES])


def time_row(result: WorkloadResult, contenders: Sequence[str]) -> str:
    times = [time_cell(result.measurements.get(name)) for name in contenders]
    return row([result.name, number(result.floor_ms), *times, *map(number, ratios(result))])


def mean_cell(values: Sequence[float | None]) -> str:
    present = [value for value in values if value is not None]
    if not present:
        return ABSENT
    mean = number(statistics.geometric_mean(present))
    return mean if len(present) == len(values) else f"{mean} ({len(present)} of {len(values)})"


def means_table(results: Sequence[WorkloadResult]) -> str:
    lines = [header(["geometric mean", "workloads", *RATIO_TITLES])]
    for kind in dict.fromkeys(result.kind for result in results):
        rows = [ratios(result) for result in results if result.kind == kind]
        lines.append(row([kind, str(len(rows)), *map(mean_cell, zip(*rows, strict=True))]))
    return "\n".join(lines)


def cost_row(result: WorkloadResult) -> str:
    frit, inductor = (result.measurements.get(name, Measurement()) for name in (FRIT, INDUCTOR))
    cells = [
        result.name,
        number(divide(frit.compile_ms, 1e3)),
        number(divide(inductor.compile_ms, 1e3)),
        number(divide(frit.compile_ms, inductor.compile_ms), ".3f"),
        number(frit.error, ".1e"),
    ]
    if frit.memory is None:
        return row([*cells, ABSENT, ABSENT])
    peak, bound = frit.memory.peak_rss_bytes, frit.memory.bound_bytes
    excess = " (over)" if peak > bound else ""
    return row([*cells, f"{peak / 1e6:.0f}{excess}", f"{bound / 1e6:.0f}"])


def costs_table(results: Sequence[WorkloadResult]) -> str:
    compiling = ["Frit's compile, s", "Inductor's compile, s", "Frit / Inductor"]
    titles = ["workload", *compiling, "Frit's error", "Frit's peak, MB", "bound, MB"]
    return "\n".join([header(titles), *map(cost_row, results)])


def training_memory_table(results: Sequence[WorkloadResult]) -> str:
    lines = []
    for result in results:
        frit, eager = result.measurements.get(FRIT, Measurement()).memory, result.eager_memory
        if frit and eager:
            growth = eager.peak_rss_bytes - eager.idle_rss_bytes
            sizes = [frit.peak_rss_bytes, frit.arena_bytes, eager.peak_rss_bytes, growth]
            lines.append(row([result.name, *(f"{size / 1e6:.0f}" for size in sizes)]))
    titles = ["MB", "Frit's peak", "its arena", "eager's peak", "less PyTorch's imports"]
    return "\n".join([header(titles), *lines]) if lines else ""


def problems_list(results: Sequence[WorkloadResult]) -> str:
    return "\n".join(
        f"- {TITLES[name]} on {result.name}: "
        + (measurement.failure or f"wrong, with an error of {number(measurement.error, '.1e')}")
        for result in results
        for name, measurement in result.measurements.items()
        if not measurement.is_correct
    )


def summary(results: Sequence[WorkloadResult]) -> str:
    parts = [means_table, costs_table, training_memory_table, problems_list]
    return "\n\n".join(filter(None, (part(results) for part in parts)))

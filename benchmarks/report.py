"""Formats results as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.results import (
    FRIT,
    FRIT_BACKEND,
    FRIT_BASELINE,
    FRIT_BF16,
    FRIT_ONE_THREAD,
    INDUCTOR,
    OPENVINO,
    OPENVINO_BF16,
    Measurement,
    Memory,
    WorkloadResult,
)

TITLES = {
    FRIT: "Frit",
    FRIT_BASELINE: "the baseline",
    FRIT_BF16: "Frit in bf16",
    FRIT_ONE_THREAD: "Frit on one thread",
    FRIT_BACKEND: "Frit in torch.compile",
    "eager": "eager",
    INDUCTOR: "Inductor",
    "onnxruntime": "ONNX Runtime",
    OPENVINO: "OpenVINO",
    OPENVINO_BF16: "OpenVINO in bf16",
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


def measured(result: WorkloadResult, contender: str) -> Measurement:
    return result.measurements.get(contender, Measurement())


def memory_cell(memory: Memory | None) -> str:
    if memory is None:
        return ABSENT
    peak, bound = memory.peak_rss_bytes, memory.bound_bytes
    return f"{peak / 1e6:.0f}" + (f" (over {bound / 1e6:.0f})" if peak > bound else "")


def verdict(speed_up: float | None) -> str:
    return f"**{speed_up:.2f}, a loss**" if speed_up and speed_up < 1 else number(speed_up)


def time_header(contenders: Sequence[str]) -> str:
    titles = [TITLES[name] for name in contenders]
    costs = ["Frit's compile, s", "Frit's peak, MB"]
    return header(["workload", "floor", *titles, "speed-up over fastest peer", *costs])


def time_row(result: WorkloadResult, contenders: Sequence[str]) -> str:
    times = [time_cell(result.measurements.get(name)) for name in contenders]
    speed_up = divide(result.fastest_peer_ms(), result.median_ms(FRIT))
    frit = measured(result, FRIT)
    costs = [number(divide(frit.compile_ms, 1e3)), memory_cell(frit.memory)]
    return row([result.name, number(result.floor_ms), *times, verdict(speed_up), *costs])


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


def compile_table(results: Sequence[WorkloadResult]) -> str:
    lines = [header(["compile time over Frit's", "Inductor", "least", "OpenVINO", "least"])]
    for kind in dict.fromkeys(result.kind for result in results):
        cells = [kind]
        for peer in (INDUCTOR, OPENVINO):
            ratios = [
                divide(measured(result, peer).compile_ms, measured(result, FRIT).compile_ms)
                for result in results
                if result.kind == kind and peer in result.measurements
            ]
            cells += [mean_cell(ratios), number(min(filter(None, ratios), default=None))]
        lines.append(row(cells))
    return "\n".join(lines)


def settings_table(results: Sequence[WorkloadResult]) -> str:
    lines = [
        row(
            [
                result.name,
                number(divide(result.median_ms(FRIT_ONE_THREAD), result.median_ms(FRIT))),
                number(divide(result.median_ms(FRIT), result.median_ms(FRIT_BF16))),
                *(number(measured(result, name).error, ".1e") for name in (FRIT, FRIT_BF16)),
            ]
        )
        for result in results
        if result.measurements.keys() & {FRIT_BF16, FRIT_ONE_THREAD}
    ]
    titles = ["Frit", "speed-up over one thread", "bf16's speed-up", "f32's error", "bf16's error"]
    return "\n".join([header(titles), *lines]) if lines else ""


def bf16_table(results: Sequence[WorkloadResult]) -> str:
    both = (FRIT_BF16, OPENVINO_BF16)
    lines = [
        row(
            [
                result.name,
                *(time_cell(result.measurements[name]) for name in both),
                verdict(divide(result.median_ms(OPENVINO_BF16), result.median_ms(FRIT_BF16))),
                *(number(measured(result, name).error, ".1e") for name in both),
            ]
        )
        for result in results
        if result.measurements.keys() >= set(both)
    ]
    titles = ["bf16", "Frit", "OpenVINO", "speed-up", "Frit's error", "OpenVINO's"]
    return "\n".join([header(titles), *lines]) if lines else ""


def baseline_table(results: Sequence[WorkloadResult]) -> str:
    """Each figure is the baseline's over Frit's, so more than 1 is a gain.

    Compile times are left out: each is one sample, and whichever starts first reads the disk.
    """

    def gains(result: WorkloadResult) -> list[float | None]:
        old, new = measured(result, FRIT_BASELINE), measured(result, FRIT)
        peaks = [each.memory.peak_rss_bytes if each.memory else None for each in (old, new)]
        return [divide(old.median_ms, new.median_ms), divide(*peaks)]

    rows = {r.name: gains(r) for r in results if FRIT_BASELINE in r.measurements}
    if not rows:
        return ""
    lines = [header(["the baseline over Frit", "run time", "peak memory"])]
    lines += [row([name, *map(number, figures)]) for name, figures in rows.items()]
    means = map(mean_cell, zip(*rows.values(), strict=True))
    return "\n".join([*lines, row(["geometric mean", *means])])


def training_memory_table(results: Sequence[WorkloadResult]) -> str:
    lines = []
    for result in results:
        frit, eager = measured(result, FRIT).memory, result.eager_memory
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
    parts = [
        means_table,
        compile_table,
        settings_table,
        bf16_table,
        baseline_table,
        training_memory_table,
        problems_list,
    ]
    return "\n\n".join(filter(None, (part(results) for part in parts)))

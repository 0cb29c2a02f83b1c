"""Formats the streams' results as Markdown."""

import statistics
from collections.abc import Sequence

from benchmarks.report import ABSENT, TITLES, divide, header, mean_cell, number, row, verdict
from benchmarks.results import FRIT, INDUCTOR
from benchmarks.streams.results import Served, StreamResult


def speed_up(result: StreamResult) -> float | None:
    peers = [served.mean_ms for name, served in result.served.items() if name != FRIT]
    frit = result.served[FRIT].mean_ms if FRIT in result.served else None
    return divide(min(filter(None, peers), default=None), frit)


def time_cell(served: Served | None) -> str:
    if served is None:
        return ABSENT
    if not served.is_correct:
        return "wrong" if served.failure is None else "failed"
    return f"{served.mean_ms:.2f} ({served.slowest_ms:.0f})"


def times_table(results: Sequence[StreamResult]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.served))
    titles = ["mean ms (slowest)", *(TITLES[name] for name in names), "speed-up over fastest peer"]
    lines = [header(titles)]
    for result in results:
        times = [time_cell(result.served.get(name)) for name in names]
        lines.append(row([result.name, *times, verdict(speed_up(result))]))
    mean = mean_cell([speed_up(result) for result in results])
    return "\n".join([*lines, row(["geometric mean", *[""] * len(names), mean])])


def costs_row(result: StreamResult) -> str:
    frit, inductor = (result.served.get(name, Served()) for name in (FRIT, INDUCTOR))
    costs, growth = result.new_shape_costs_ms, result.growth
    memory = [ABSENT] * 4
    if growth:
        sizes = (growth.bytes_after_all, growth.bytes_for_largest)
        memory = [f"{growth.num_shapes:,}", *(f"{size / 1e6:.0f}" for size in sizes)]
        memory.append(number(divide(*sizes)))
    return row(
        [
            result.name,
            f"{number(frit.compilations, 'd')} ({number(inductor.compilations, 'd')})",
            number(frit.times_ms[0] / 1e3 if frit.times_ms else None),
            number(statistics.median(costs) if costs else None),
            *memory,
        ]
    )


def costs_table(results: Sequence[StreamResult]) -> str:
    titles = ["Frit", "compilations (Inductor's)", "first request, s", "a new shape's extra ms"]
    titles += ["shapes", "MB after them", "MB for the largest alone", "ratio"]
    lines = [costs_row(result) for result in results if FRIT in result.served]
    return "\n".join([header(titles), *lines]) if lines else ""


def generic_table(results: Sequence[StreamResult]) -> str:
    lines, ratios = [], []
    for result in results:
        for one in result.single_shapes:
            ratios.append(one.generic_ms / one.exact_ms)
            figures = map(number, (one.generic_ms, one.exact_ms, ratios[-1]))
            lines.append(row([result.name, " x ".join(map(str, one.shape)), *figures]))
    if not lines:
        return ""
    titles = ["Frit", "shape", "generic ms", "exact ms", "generic / exact"]
    mean = row(["geometric mean", "", "", "", mean_cell(ratios)])
    return "\n".join([header(titles), *lines, mean])


def problems_list(results: Sequence[StreamResult]) -> str:
    lines = []
    for result in results:
        lines += [
            f"- {TITLES[name]} on {result.name}: "
            + (served.failure or f"wrong, with an error of {served.error:.1e}")
            for name, served in result.served.items()
            if not served.is_correct
        ]
        if result.failure:
            lines.append(f"- Frit after {result.name}: {result.failure}")
    return "\n".join(lines)


def summary(results: Sequence[StreamResult]) -> str:
    parts = [times_table, costs_table, generic_table, problems_list]
    return "\n\n".join(filter(None, (part(results) for part in parts)))

"""Writes a run's tables into a Markdown page, and its chart beside it."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.report import TITLES, divide
from benchmarks.results import FRIT, WorkloadResult

# The page is kept up to here, and the rest is replaced.
HEADING = "## Results\n"
MARKERS = {"eager": "x", "inductor": "o", "onnxruntime": "s", "openvino": "D", "xla": "^"}


def draw_chart(results: Sequence[WorkloadResult], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.24 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", label="Frit")
    for peer, marker in MARKERS.items():
        points = [
            (ratio, row)
            for row, result in enumerate(results)
            if (ratio := divide(result.median_ms(peer), result.median_ms(FRIT)))
        ]
        if points:
            ratios, rows = zip(*points, strict=True)
            axes.plot(ratios, rows, marker, label=TITLES[peer], alpha=0.85)
    for row in range(1, len(results)):
        if results[row].kind != results[row - 1].kind:
            axes.axhline(row - 0.5, color="gray", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("A peer's time over Frit's. Left of the line, Frit loses.")
    axes.set_yticks(range(len(results)), [result.name for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=1 + len(MARKERS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "frit"}):
        figure.savefig(path, metadata={"Date": None})


def write_page(page: Path, results: Sequence[WorkloadResult], tables: str) -> None:
    if results:
        chart = page.with_suffix(".svg")
        draw_chart(results, chart)
        tables = f"![Each peer's time over Frit's]({chart.name})\n\n{tables}"
    kept = page.read_text().partition(HEADING)[0] if page.exists() else ""
    page.write_text(f"{kept}{HEADING}\n{tables}\n")

"""Measures training on long sequences, two fine-tunes, and several ranks, beside peers."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.at_scale import ranks
from benchmarks.at_scale.jobs import JOBS
from benchmarks.at_scale.steps import EAGER, EAGER_ONEDNN, XLA
from benchmarks.bench import Bench, speed_cells
from benchmarks.building import COMMAND, build, build_package
from benchmarks.report import header, number, row
from benchmarks.results import FRIT, FRIT_BF16, INDUCTOR

CONTENDERS = (FRIT, EAGER, EAGER_ONEDNN, INDUCTOR, XLA)


def measure_memory(bench: Bench) -> None:
    def frit_bench(*flags: str) -> dict[str, int]:
        command = [COMMAND, "bench", bench.folder / "model.pt2", "--train", "--json", "--seconds=0"]
        report: dict[str, int] = json.loads(subprocess.check_output([*map(str, command), *flags]))
        return report

    titles = [
        "Frit's arena",
        "with `--memory_budget=0`",
        "Frit's peak",
        "eager's peak",
        "less PyTorch's imports",
    ]
    print(header(["tokens", *titles]))
    for tokens in (512, 1024, 2048, 4096, 8192):
        with bench.worker(EAGER, settings={}) as worker:
            eager = worker.ask(["memory_of_gpt", tokens])
            worker.ask(["export_gpt", 1, tokens, str(bench.folder)])
        free, least = frit_bench(), frit_bench("--memory_budget=0")
        sizes = free["arena_bytes"], least["arena_bytes"], free["peak_rss_bytes"], *eager
        print(row([f"{tokens:,}", *(f"{size / 1e6:.0f}" for size in sizes)]), flush=True)


def measure_job(bench: Bench, name: str, contenders: list[str]) -> None:
    present = [each for each in contenders if each != XLA or not JOBS[name].varies]
    with contextlib.ExitStack() as stack:
        workers = {each: stack.enter_context(bench.worker(each)) for each in present}
        loads = {each: worker.ask(["load", name], None) for each, worker in workers.items()}
        times = bench.in_turns(workers, "time")
    in_bf16 = times.pop(FRIT_BF16, {}).get("ms")
    print(row([name, *speed_cells(times, "ms", CONTENDERS, ".0f"), number(in_bf16, ".0f")]))
    print(
        row(
            [
                "its first pass, s",
                *(number(loads.get(each, {}).get("seconds"), ".0f") for each in CONTENDERS),
                "",
                "",
            ]
        )
    )

    def error(contender: str) -> str:
        if contender not in loads:
            return number(None)
        pairs = zip(loads[contender]["losses"], loads[EAGER]["losses"], strict=True)
        return f"{max(abs(own / expected - 1) for own, expected in pairs):.0e}"

    print(row(["its losses' error", *map(error, CONTENDERS), "", error(FRIT_BF16)]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts, others = ["memory", *JOBS, "ranks"], [*CONTENDERS[2:], FRIT_BF16]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--beside", nargs="*", choices=others, default=others, help="and eager")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    build("//tools:frit")
    with tempfile.TemporaryDirectory(prefix="frit-at-scale-") as name:
        folder = Path(name)
        package = build_package(folder / "package")
        bench = Bench(folder, package, flags.threads, flags.rounds, "benchmarks.at_scale.worker")
        if "memory" in flags.parts:
            measure_memory(bench)
        if jobs := [each for each in JOBS if each in flags.parts]:
            print("\n" + header(["ms a step", *CONTENDERS, "speed-up", FRIT_BF16]))
        for job in jobs:
            measure_job(bench, job, [FRIT, EAGER, *flags.beside])
        if "ranks" in flags.parts:
            print()
            ranks.measure(bench)


if __name__ == "__main__":
    main()

"""Times whole models, each at three sizes, beside ONNX Runtime and PyTorch eager."""

import argparse
import contextlib
import math
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, speed_cells
from benchmarks.building import build_package
from benchmarks.report import header, row
from benchmarks.results import FRIT
from benchmarks.whole.models import MODELS, ONNX
from benchmarks.whole.worker import EAGER, ONNX_RUNTIME

CONTENDERS = (FRIT, ONNX_RUNTIME, EAGER)


def distance(folder: Path, peer: str, case: str) -> float:
    """The largest difference in an output, relative to that output's largest element."""
    ours, theirs = (np.load(folder / f"{each}.npz") for each in (FRIT, peer))
    pairs = [(ours[key], theirs[key]) for key in theirs if key.startswith(f"{case}, ")]
    if any(a.shape != b.shape or b.size == 0 for a, b in pairs):
        return math.inf
    pairs = [(a / np.abs(b).max(), b / np.abs(b).max()) for a, b in pairs]
    if not MODELS[folder.name].detects:
        return max(float(np.abs(a - b).max()) for a, b in pairs)
    # From each of the peer's detections to the nearest of Frit's.
    found, wanted = (np.column_stack(columns) for columns in zip(*pairs, strict=True))
    return float(np.abs(found - wanted[:, None]).max(2).min(1).max())


def measure(bench: Bench, name: str) -> None:
    folder = bench.folder / name
    if not any(folder.glob("model.*")):
        folder.mkdir(exist_ok=True)
        with bench.worker(EAGER) as worker:
            worker.ask(["write", name, str(folder)])
    peers = [ONNX_RUNTIME] * (folder / ONNX).exists() + [EAGER] * bool(MODELS[name].module)
    with contextlib.ExitStack() as stack:
        workers = {each: stack.enter_context(bench.worker(each)) for each in (FRIT, *peers)}
        loads = {each: worker.ask(["load", name, str(folder)]) for each, worker in workers.items()}
        times = bench.in_turns(workers, "time")
    once = [name, f"{loads[FRIT]['seconds']:.1f}", str(loads[FRIT]["compilations"])]
    for case in times[FRIT]:
        cells = [*speed_cells(times, case, CONTENDERS), f"{distance(folder, peers[0], case):.0e}"]
        print(row([*once, case, *cells]), flush=True)
        once = [""] * len(once)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models' files, about 1 GB")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="frit-package-") as package:
        built = build_package(Path(package))
        bench = Bench(
            flags.folder.resolve(), built, flags.threads, flags.rounds, "benchmarks.whole.worker"
        )
        times = [f"{each}, ms" for each in CONTENDERS]
        print(
            header(["", "first call, s", "compilations", "size", *times, "speed-up", "difference"])
        )
        for name in flags.models:
            measure(bench, name)


if __name__ == "__main__":
    main()

"""Times quantised models beside llama.cpp, onnxruntime-genai, ONNX Runtime and OpenVINO."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import files
from benchmarks.bench import Bench, speed_cells
from benchmarks.building import ROOT, build, build_package
from benchmarks.quantized import language_models, onnx_models
from benchmarks.quantized.language_models import FRIT, GENAI, LARGE, LLAMA_CPP, SMALL
from benchmarks.quantized.worker import LLAMA_CPP_FLASH
from benchmarks.report import header, number, row
from benchmarks.schedule import ContenderError

DECODERS = (FRIT, LLAMA_CPP, LLAMA_CPP_FLASH, GENAI)
RUNTIMES = (FRIT, "onnxruntime", "openvino")
COMPILING = "compiling"


class QuantizedBench(Bench):
    def decoder_file(self, name: str, width: str, contender: str, is_rebuilt: bool) -> Path:
        contender = contender.removesuffix("_flash")
        path = language_models.path_of(self.folder, name, width, contender)
        if is_rebuilt or not path.exists():
            with self.worker(contender) as worker:
                worker.ask(["write_decoder", name, width, str(path)], timeout_seconds=None)
        return path

    def bandwidth(self, size: int) -> float:
        command = [
            str(ROOT / "bazel-bin/benchmarks/read_bandwidth"),
            str(size // 10**6),
            str(self.threads),
        ]
        return float(subprocess.check_output(command))


def measure_decoders(bench: QuantizedBench, name: str, width: str, reuses: bool) -> None:
    paths = {
        each: bench.decoder_file(name, width, each, each == FRIT and not reuses)
        for each in DECODERS
    }
    print(f"\n{name} in {width}, in ms a token\n\n" + header(["", "cached", *DECODERS, "speed-up"]))
    with contextlib.ExitStack() as stack:
        workers = {each: stack.enter_context(bench.worker(each)) for each in DECODERS}
        for each, worker in workers.items():
            worker.ask(["load_decoder", name, str(paths[each])])
        size, notes = paths[FRIT].stat().st_size, []
        for cached in (0, 1024):
            for worker in workers.values():
                worker.ask(["fill_cache", cached])
            times = bench.in_turns(workers, "time_decoder")
            for figure in ("prefill", "decode"):
                print(row([figure, str(cached), *speed_cells(times, figure, DECODERS)]), flush=True)
            rate, peak = 1e3 * size / times[FRIT]["decode"], bench.bandwidth(size)
            notes.append(
                f"With {cached} cached, `generate` takes {times[FRIT]['generate']:.3g} ms, and "
                f"decoding reads the weights at {rate / peak:.0%} of {peak / 1e9:.1f} GB/s."
            )
        print("", *notes, sep="\n")
        for each in (FRIT, LLAMA_CPP):
            divergence = (
                f", KL divergence {workers[each].ask(['divergence']):.3g}" if name == SMALL else ""
            )
            print(f"{each}: {paths[each].stat().st_size / 1e6:.1f} MB{divergence}", flush=True)


def measure_compiling(bench: QuantizedBench, width: str) -> list[str]:
    """Each round has a new process, whose allocator has nothing to reuse."""
    rounds = []
    for _ in range(min(bench.rounds, 3)):
        with bench.worker(FRIT, {}) as worker:
            worker.ask(["export", width])
            rounds.append(worker.ask(["time_compiling"]))
    seconds, megabytes = (statistics.median(each[key] for each in rounds) for key in rounds[0])
    return [width, f"{seconds:.2f}", f"{megabytes:.0f}"]


def measure_onnx(bench: QuantizedBench, name: str) -> list[str]:
    folder = bench.folder / name
    if not (folder / files.EXPECTED).exists():
        with bench.worker("onnxruntime") as worker:
            worker.ask(["write_onnx", name, str(folder)])
    workers, distances = {}, {}
    with contextlib.ExitStack() as stack:
        for each in RUNTIMES:
            worker = stack.enter_context(bench.worker(each))
            try:
                distances[each] = worker.ask(["load_onnx", str(folder)])
                workers[each] = worker
            except ContenderError as error:
                if each == FRIT:
                    raise
                print(f"{each} cannot run {name}: {error}", file=sys.stderr)
        cells = speed_cells(bench.in_turns(workers, "time_onnx"), "run", RUNTIMES)
    return [name, *cells, *(number(distances.get(each), ".3g") for each in RUNTIMES)]


def parse_arguments() -> Any:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [COMPILING, SMALL, LARGE, *onnx_models.MODELS]
    parser.add_argument("folder", type=Path, help="keeps the models' files, about 8 GB")
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--widths", nargs="+", choices=["int4", "int8"], default=["int4", "int8"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--reuse", action="store_true", help="keep the folder's .fritx files")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    build("//benchmarks:read_bandwidth")
    with tempfile.TemporaryDirectory(prefix="frit-package-") as package:
        bench = QuantizedBench(
            arguments.folder.resolve(),
            build_package(Path(package)),
            arguments.threads,
            arguments.rounds,
            "benchmarks.quantized.worker",
        )
        if names := [name for name in arguments.models if name in onnx_models.MODELS]:
            titles = [
                *(f"{each}, ms" for each in RUNTIMES),
                "speed-up",
                *(f"{each} from f32" for each in RUNTIMES),
            ]
            print(header(["", *titles]))
            for name in names:
                print(row(measure_onnx(bench, name)), flush=True)
        if COMPILING in arguments.models:
            print("\n" + header([f"compiling {SMALL}", "seconds", "added peak memory, MB"]))
            for width in ("f32", *arguments.widths):
                print(row(measure_compiling(bench, width)), flush=True)
        for name in (name for name in arguments.models if name in (SMALL, LARGE)):
            for width in arguments.widths:
                measure_decoders(bench, name, width, arguments.reuse)


if __name__ == "__main__":
    main()

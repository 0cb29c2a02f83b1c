"""Times Frit on a GPU beside PyTorch eager, and Inductor with CUDA graphs.

Each workload and dtype has a process. They export, compile and check at the same time, and then
take turns to be timed. Training steps run one workload after another.
"""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic

import torch

from benchmarks import report
from benchmarks.floor import Peaks
from benchmarks.gpu.contenders import CONTENDERS
from benchmarks.gpu.report import table_header, table_row
from benchmarks.gpu.trials import DTYPES, InferenceTrial, TrainingTrial, median_ms
from benchmarks.gpu.workloads import SCALES, WORKLOADS
from benchmarks.results import Measurement, WorkloadResult
from benchmarks.training_settings import TRAINING
from benchmarks.workloads import Workload

# Forked, so that the frameworks are imported once. This process must therefore never use CUDA.
FORK = multiprocessing.get_context("fork")
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
ROUNDS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SCALES)
    parser.add_argument("--frit-options", type=json.loads, default={}, help="in JSON")
    parser.add_argument("--results", type=Path, required=True, help="a folder")
    parser.add_argument("--models", type=Path, help="a folder to save the exported models in")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each round of a timing")
    parser.add_argument("--compile-seconds", type=float, default=300, help="before giving one up")
    return parser.parse_args()


def configure_pytorch(scratch: Path, compile_threads: int = 1) -> None:
    for name in (
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "CUDA_CACHE_PATH",
    ):
        os.environ[name] = tempfile.mkdtemp(dir=scratch)
    torch.set_num_threads(compile_threads)
    torch._inductor.config.compile_threads = compile_threads
    torch.backends.cudnn.benchmark = True
    # Otherwise f32 convolutions would be computed in TF32.
    torch.backends.cudnn.allow_tf32 = False


def measure_peaks() -> tuple[str, dict[str, Peaks]]:
    if not torch.cuda.is_available():
        raise SystemExit("the GPU benchmark needs a GPU, and a PyTorch that was built for CUDA")
    source, target = torch.randn(2, 2**29, device="cuda")
    # The driver's own copy can be slower than a kernel that copies.
    copies = [lambda: target.copy_(source), lambda: torch.neg(source, out=target)]
    bandwidth = 2e3 * source.nbytes / min(median_ms(copy, 0.1) for copy in copies)
    peaks = {}
    for name, dtype in DTYPES.items():
        x = torch.randn(8192, 8192, device="cuda", dtype=dtype)
        x @ x
        peaks[name] = Peaks(2e3 * 8192**3 / median_ms(partial(torch.mm, x, x), 0.1), bandwidth)
    rates = ", ".join(f"{name} {p.flops_per_second / 1e12:.0f}" for name, p in peaks.items())
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    return f"{machine}: copies {bandwidth / 1e9:.0f} GB/s; TFLOP/s: {rates}.", peaks


def failure_of(step: Callable[[], object]) -> str | None:
    try:
        step()
    except Exception as error:
        traceback.print_exc()
        return " ".join(str(error).split())[:500] or type(error).__name__
    return None


def measure(
    workload: Workload,
    dtype: str,
    arguments: argparse.Namespace,
    wait_for_turn: Callable[[], Peaks],
    threads: int,
) -> WorkloadResult:
    kind = TrainingTrial if workload.kind == TRAINING else InferenceTrial
    trial = kind(workload, dtype, {"threads": threads, **arguments.frit_options})
    if arguments.models:
        torch.export.save(trial.job.program, arguments.models / f"{workload.name}-{dtype}.pt2")
    measurements = {name: Measurement() for name in arguments.contenders}

    def check(name: str) -> None:
        os.environ["FRIT_CACHE_DIR"] = tempfile.mkdtemp(dir=arguments.scratch)
        measurements[name] = trial.check(name)
        print(workload.name, dtype, name, measurements[name], file=sys.stderr, flush=True)

    def time(name: str) -> None:
        measurements[name].slice_medians_ms.append(trial.time(name, arguments.seconds))

    for name in arguments.contenders:
        failure = failure_of(partial(check, name))
        measurements[name].failure = failure
    torch.cuda.empty_cache()
    floor_ms = wait_for_turn().floor_ms(trial.flops, trial.bytes)
    for name in ROUNDS * arguments.contenders:
        measurements[name].failure = measurements[name].failure or failure_of(partial(time, name))
    return WorkloadResult(
        f"{workload.name} {dtype}", f"{workload.kind} {dtype}", floor_ms, measurements
    )


def serve(
    workload: Workload, dtype: str, arguments: argparse.Namespace, threads: int, parent: Connection
) -> None:
    def wait_for_turn() -> Peaks:
        parent.send(None)
        return parent.recv()

    configure_pytorch(arguments.scratch, threads)
    parent.send(measure(workload, dtype, arguments, wait_for_turn, threads))


def run_together(
    cases: list[tuple[Workload, str]], arguments: argparse.Namespace, peaks: dict[str, Peaks]
) -> Iterator[WorkloadResult]:
    # Frit and Inductor compile on the same share of the cores.
    threads = max(1, len(os.sched_getaffinity(0)) // len(cases))
    workers = []
    for workload, dtype in cases:
        connection, theirs = FORK.Pipe()
        process = FORK.Process(target=serve, args=(workload, dtype, arguments, threads, theirs))
        process.start()
        theirs.close()
        workers.append((connection, process))
    deadline = monotonic() + arguments.compile_seconds
    for connection, process in workers:
        if not connection.poll(max(0, deadline - monotonic())):
            process.kill()
    for (workload, dtype), (connection, process) in zip(cases, workers, strict=True):
        try:
            connection.recv()
            connection.send(peaks[dtype])
            result = connection.recv()
        except (EOFError, ConnectionError):
            died = {
                c: Measurement(failure="its process died, or compiled for too long")
                for c in arguments.contenders
            }
            result = WorkloadResult(f"{workload.name} {dtype}", f"{workload.kind} {dtype}", 0, died)
        # It has nothing to save, and PyTorch takes seconds to shut down.
        process.kill()
        process.join()
        yield result


def run(arguments: argparse.Namespace) -> bool:
    """Returns whether every contender was right on every workload."""
    with ProcessPoolExecutor(1, FORK, configure_pytorch, (arguments.scratch,)) as pool:
        machine, peaks = pool.submit(measure_peaks).result()
    chosen = [
        WORKLOADS[name] for name in arguments.workloads if WORKLOADS[name].kind == arguments.kind
    ]
    if not chosen:
        raise SystemExit(f"none of those workloads is of the kind {arguments.kind}")
    groups = [[(workload, dtype) for workload in chosen for dtype in arguments.dtypes]]
    if arguments.kind == TRAINING:
        groups = [[(workload, "bf16")] for workload in chosen]

    results: list[WorkloadResult] = []
    with (arguments.results / f"{arguments.kind}.md").open("w") as page:

        def write(text: str) -> None:
            for file in (page, sys.stdout):
                print(text, file=file, flush=True)

        write(f"{machine}\n\n{table_header(arguments.contenders)}")
        for group in groups:
            for result in run_together(group, arguments, peaks):
                results.append(result)
                write(table_row(result, arguments.contenders))
                details = json.dumps([dataclasses.asdict(each) for each in results])
                (arguments.results / f"{arguments.kind}.json").write_text(details)
        write(f"\n{report.means_table(results)}\n\n{report.problems_list(results)}")
    return not report.problems_list(results)


def main() -> None:
    arguments = parse_arguments()
    for folder in filter(None, [arguments.results, arguments.models]):
        folder.mkdir(parents=True, exist_ok=True)
    modules = ["torch._inductor.compile_fx"]
    if arguments.kind != "fusion":
        modules += ["timm", "torchvision", "transformers.modeling_utils"]
    for module in modules:
        importlib.import_module(module)
    with tempfile.TemporaryDirectory(prefix="frit-gpu-") as scratch:
        arguments.scratch = Path(scratch)
        sys.exit(0 if run(arguments) else 1)


if __name__ == "__main__":
    main()

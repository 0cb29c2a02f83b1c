"""Times Frit on a GPU beside PyTorch eager and Inductor, all replaying CUDA graphs.

Each workload and dtype has a process. They export, compile and check at the same time, and then
take turns to be timed.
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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.floor import Peaks
from benchmarks.gpu.contenders import DTYPES, EAGER, SCALES, Trial, replay_ms
from benchmarks.gpu.report import table_header, table_row
from benchmarks.results import FRIT, INDUCTOR, Measurement, WorkloadResult
from benchmarks.workloads import WORKLOADS, Workload

# Forked, so that the frameworks are imported once. This process must therefore never use CUDA.
FORK = multiprocessing.get_context("fork")
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
CONTENDERS = [FRIT, EAGER, INDUCTOR]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SCALES)
    parser.add_argument("--frit", required=True)
    parser.add_argument("--frit-flag", action="append", default=[], help="passed on to Frit")
    parser.add_argument("--results", type=Path, required=True, help="a folder")
    parser.add_argument("--models", type=Path, help="a folder to keep the exported models in")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each timing")
    return parser.parse_args()


def configure_pytorch(scratch: Path) -> None:
    # Empty caches, and one core for each process.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(scratch / "triton")
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1
    torch._inductor.config.freezing = True
    torch.set_grad_enabled(False)
    # Otherwise f32 convolutions would be computed in TF32.
    torch.backends.cudnn.allow_tf32 = False


def measure_peaks() -> tuple[str, dict[str, Peaks]]:
    if not torch.cuda.is_available():
        raise SystemExit("the GPU benchmark needs a GPU, and a PyTorch that was built for CUDA")
    source, target = torch.randn(2, 2**29, device="cuda")
    # In a graph, the driver's own copy is slower than a kernel that copies.
    copies = [lambda: target.copy_(source), lambda: torch.neg(source, out=target)]
    bandwidth = 2e3 * source.nbytes / min(replay_ms(copy, 0.1) for copy in copies)
    peaks = {}
    for name, dtype in DTYPES.items():
        x = torch.randn(8192, 8192, device="cuda", dtype=dtype)
        x @ x
        peaks[name] = Peaks(2e3 * 8192**3 / replay_ms(partial(torch.mm, x, x), 0.1), bandwidth)
    rates = ", ".join(f"{name} {p.flops_per_second / 1e12:.0f}" for name, p in peaks.items())
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    return f"{machine}: copies {bandwidth / 1e9:.0f} GB/s; TFLOP/s: {rates}.", peaks


def failure_of(step: Callable[[], object]) -> str | None:
    try:
        step()
    except Exception as error:
        traceback.print_exc()
        return " ".join(str(error).split())[:500] or type(error).__name__
    finally:
        torch.cuda.empty_cache()
    return None


def serve(
    workload: Workload, dtype: str, arguments: argparse.Namespace, parent: Connection
) -> None:
    directory = arguments.models / f"{workload.name}-{dtype}"
    configure_pytorch(Path(tempfile.mkdtemp(dir=arguments.scratch)))
    trial = Trial(workload, dtype, directory, [arguments.frit, *arguments.frit_flag])
    measurements = {name: Measurement() for name in arguments.contenders}

    def check(name: str) -> None:
        measurements[name] = trial.check(name)

    for name in arguments.contenders:
        failure = failure_of(partial(check, name))
        measurements[name].failure = failure
    parent.send(None)
    peaks = parent.recv()
    for name, measurement in measurements.items():
        if measurement.failure is None:
            timing = partial(trial.time, name, measurement, arguments.seconds)
            measurement.failure = failure_of(timing)
    floor_ms = peaks.floor_ms(trial.flops, trial.bytes)
    name = f"{workload.name} {dtype}"
    parent.send(WorkloadResult(name, f"{workload.kind} {dtype}", floor_ms, measurements))


def run(arguments: argparse.Namespace) -> bool:
    """Returns whether every contender was right on every workload."""
    with ProcessPoolExecutor(1, FORK, configure_pytorch, (arguments.scratch,)) as pool:
        machine, peaks = pool.submit(measure_peaks).result()
    workers = []
    for workload in (WORKLOADS[name] for name in arguments.workloads):
        for dtype in arguments.dtypes if workload.kind == arguments.kind else []:
            connection, theirs = FORK.Pipe()
            process = FORK.Process(target=serve, args=(workload, dtype, arguments, theirs))
            process.start()
            theirs.close()
            workers.append((f"{workload.name} {dtype}", dtype, connection, process))
    for _, _, connection, _ in workers:
        connection.poll(None)

    results: list[WorkloadResult] = []
    with (arguments.results / f"{arguments.kind}.md").open("w") as page:

        def write(text: str) -> None:
            for file in (page, sys.stdout):
                print(text, file=file, flush=True)

        write(f"{machine}\n\n{table_header(arguments.contenders)}")
        for name, dtype, connection, process in workers:
            try:
                connection.recv()
                connection.send(peaks[dtype])
                results.append(connection.recv())
            except (EOFError, BrokenPipeError):
                died = {c: Measurement(failure="its process died") for c in arguments.contenders}
                results.append(WorkloadResult(name, f"{arguments.kind} {dtype}", 0, died))
            # It has nothing to save, and PyTorch takes seconds to shut down.
            process.kill()
            process.join()
            write(table_row(results[-1], arguments.contenders))
            details = json.dumps([dataclasses.asdict(result) for result in results])
            (arguments.results / f"{arguments.kind}.json").write_text(details)
        write(f"\n{report.means_table(results)}\n\n{report.problems_list(results)}")
    return not report.problems_list(results)


def main() -> None:
    arguments = parse_arguments()
    arguments.results.mkdir(parents=True, exist_ok=True)
    modules = ["torch._inductor.compile_fx"]
    if arguments.kind == "inference":
        modules += ["timm", "torchvision", "transformers.modeling_utils"]
    for module in modules:
        importlib.import_module(module)
    with tempfile.TemporaryDirectory(prefix="frit-gpu-") as scratch:
        arguments.scratch = Path(scratch)
        arguments.models = arguments.models or arguments.scratch
        sys.exit(0 if run(arguments) else 1)


if __name__ == "__main__":
    main()

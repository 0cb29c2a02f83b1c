"""Times the GPT's step on one rank and on two, each of one thread, and projects it to 64."""

import functools
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.at_scale.steps import EAGER, EAGER_ONEDNN
from benchmarks.bench import Bench
from benchmarks.building import COMMAND, ROOT
from benchmarks.report import header, number, row
from benchmarks.results import FRIT
from benchmarks.worker_process import TIMING_ENVIRONMENT

ROWS, TOKENS, STEPS, WARMING_STEPS = 8, 128, 15, 3
# MPICH takes each rank for a machine of its own, and reaches it over the loopback interface.
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
FIGURES = {"ms": r"(\S+) ms/step  ", "MB": r"(\S+) MB/step", "waiting": r"(\S+) ms/step waiting"}
Figures = dict[str, float]


def _launch(command: list[object], environment: Mapping[str, str]) -> Figures:
    environment = {**os.environ, **TIMING_ENVIRONMENT, **environment}
    run = subprocess.run(list(map(str, command)), env=environment, text=True, capture_output=True)
    log = run.stdout + run.stderr
    if run.returncode != 0:
        sys.exit(f"{log}\n{run.args} failed")
    found = {name: re.findall(pattern, log)[WARMING_STEPS:] for name, pattern in FIGURES.items()}
    return {name: statistics.median(map(float, each)) for name, each in found.items() if each}


def _under_mpirun(folder: Path, ranks: int, *flags: str, over_tcp: bool = False) -> Figures:
    create = [ROOT / "third_party/environments/create", "mpi"]
    mpirun = Path(subprocess.check_output(list(map(str, create)), text=True).strip(), "bin/mpirun")
    own = folder / str(ranks)
    train = [COMMAND, "train", own / "model.pt2", f"--data={own / 'data.safetensors'}"]
    train += [f"--steps={STEPS}", "--log_every=1", "--threads=1", *flags]
    return _launch([mpirun, "-n", ranks, *train], OVER_TCP if over_tcp else {})


def _under_torchrun(package: Path, contender: str) -> Figures:
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    rank = ["-m", "benchmarks.at_scale.rank", contender, ROWS // 2, TOKENS, STEPS]
    environment = {"PYTHONPATH": f"{package}{os.pathsep}{ROOT}", "GLOO_SOCKET_IFNAME": "lo"}
    return _launch([sys.executable, "-m", *torchrun, "--nproc-per-node=2", *rank], environment)


def projected_ms(step_ms: float, megabytes: float, gigabits: float, machines: int) -> float:
    """A step whose buckets become ready evenly over the backward pass, and each go round a ring."""
    bucket_megabytes, hop_ms, backward_share = 4.2, 0.03, 2 / 3
    buckets = max(1, round(megabytes / bucket_megabytes))
    hops = 2 * (machines - 1)
    bucket_ms = hops * (hop_ms + megabytes / buckets / machines * 8 / gigabits)
    done = 0.0
    for bucket in range(1, buckets + 1):
        ready = step_ms * (1 - backward_share * (1 - bucket / buckets))
        done = max(done, ready) + bucket_ms
    return done


def measure(bench: Bench) -> None:
    with bench.worker(EAGER) as worker:
        for ranks in (1, 2):
            (folder := bench.folder / str(ranks)).mkdir()
            worker.ask(["export_gpt", ROWS // ranks, TOKENS, str(folder)])
    mpi = functools.partial(_under_mpirun, bench.folder)
    torch = functools.partial(_under_torchrun, bench.package)
    runs = {
        "one rank": lambda: mpi(1),
        "MPI, shared memory": lambda: mpi(2),
        "the same, sharded": lambda: mpi(2, "--shard_optimizer"),
        "MPI, TCP": lambda: mpi(2, over_tcp=True),
        "`torchrun`, gloo": lambda: torch(FRIT),
        "DistributedDataParallel, gloo": lambda: torch(EAGER),
        "the same, on oneDNN": lambda: torch(EAGER_ONEDNN),
    }
    rounds = [{name: run() for name, run in runs.items()} for _ in range(bench.rounds)]
    medians = {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in figures}
        for name, figures in rounds[0].items()
    }
    alone, together, *_ = medians.values()
    print(header(["", "ms", "speed-up over one rank", "MB exchanged", "ms waiting"]))
    for name, own in medians.items():
        exchanges = [number(own.get(key), ".1f") for key in ("MB", "waiting")]
        print(row([name, f"{own['ms']:.0f}", number(alone["ms"] / own["ms"]), *exchanges]))
    print("\n" + header(["projection: Gbit/s", "ms", "speed-up of 64 machines"]))
    for gigabits in (1, 10, 100):
        ms = projected_ms(alone["ms"], together["MB"], gigabits, machines=64)
        print(row([str(gigabits), f"{ms:.0f}", f"{64 * alone['ms'] / ms:.0f}"]))

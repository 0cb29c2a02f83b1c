"""One peer's process. Usage: python -m benchmarks.worker PEER WORKLOAD DIRECTORY THREADS

It replies in lines of JSON: first with its compile time and error, then with a median time for
each line of input, which gives a slice's length in seconds.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks import files
from benchmarks.accuracy import check_losses, worst_error
from benchmarks.peers import PEERS, Compiled
from benchmarks.training_peers import TRAINING_PEERS


def check(compiled: Compiled, directory: Path) -> float:
    names = json.loads((directory / files.MANIFEST).read_text())["outputs"]
    outputs = dict(zip(names, map(np.asarray, compiled.run()), strict=True))
    return worst_error(outputs, load_file(directory / files.EXPECTED))


def median_ms(run: Callable[[], object], seconds: float) -> float:
    run()  # Wakes the thread pool and refills the caches after the other contenders' turns.
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def serve(peer: str, workload: str, directory: Path, threads: int) -> None:
    # The frameworks print to standard output, so the replies keep it and they get standard error.
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        run: Callable[[], object]
        trainer = None
        if json.loads((directory / files.MANIFEST).read_text()).get("trains"):
            trainer = TRAINING_PEERS[peer](workload, threads)
            trainer.restore()
            # The second loss depends on every gradient and on the optimizer.
            losses = [trainer.step(), trainer.step()]
            summary = check_losses(losses, load_file(directory / files.EXPECTED))
            summary["compile_ms"], run = trainer.compile_ms, trainer.step
        else:
            compiled = PEERS[peer](workload, directory, threads)
            summary = {"compile_ms": compiled.compile_ms, "error": check(compiled, directory)}
            run = compiled.run
        print(json.dumps(summary), file=replies)
        for line in sys.stdin:
            # A memorised batch would drive the gradients denormal.
            if trainer:
                trainer.restore()
            print(json.dumps({"median_ms": median_ms(run, float(line))}), file=replies)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))

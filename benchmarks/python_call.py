"""What calling a compiled model costs from Python, beyond the same call from C++."""

import json
import statistics
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import frit
import torch

ROUNDS = 7
CALLS = 5000


def main() -> None:
    x = torch.randn(4, 16)
    with tempfile.TemporaryDirectory() as folder:
        models = {}
        for name, shapes in [("fixed", None), ("symbolic", ({0: torch.export.Dim("batch")},))]:
            path = Path(folder, f"{name}.pt2")
            program = torch.export.export(torch.nn.Linear(16, 16), (x,), dynamic_shapes=shapes)
            torch.export.save(program, path)
            models[name] = frit.compile(path)
        calls = {
            f"{kind}, {name} shapes": partial(model, argument)
            for name, model in models.items()
            for kind, argument in [("NumPy", x.numpy()), ("PyTorch", x)]
        }
        extras: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(ROUNDS):
            report = subprocess.check_output(
                ["tools/frit", "bench", str(path), "--json", "--seconds=0.05"]
            )
            for name, call in calls.items():
                seconds = timeit.timeit(call, number=CALLS) / CALLS
                extras[name].append(1e6 * seconds - 1e3 * json.loads(report)["median_ms"])
    for name, microseconds in extras.items():
        print(f"{name}: {statistics.median(microseconds):.1f} µs more than from C++")


if __name__ == "__main__":
    main()

"""Times a batch-1 stack of linear layers, larger than the cache, with f32 and with f16 weights."""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import nn

LAYERS = 24
WIDTH = 2048
ROUNDS = 3
FLAGS = {"f32": [], "f16": ["--enable_passes=LinearReluDynamicFp16UnpackedWeight"]}


def bench(model: Path, flags: list[str]) -> dict:
    return json.loads(subprocess.check_output(["tools/frit", "bench", model, "--json", *flags]))


def main() -> None:
    layers = [layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    program = torch.export.export(nn.Sequential(*layers), (torch.randn(1, WIDTH),))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.pt2")
        torch.export.save(program, model)
        rounds = [{name: bench(model, f) for name, f in FLAGS.items()} for _ in range(ROUNDS)]
    best = {name: min((r[name] for r in rounds), key=lambda r: r["median_ms"]) for name in FLAGS}
    for name, report in best.items():
        megabytes = report["constant_bytes"] / 1e6
        print(f"{name}: {report['median_ms']:.2f} ms, {megabytes:.0f} MB of weights")
    print(f"speed-up: {best['f32']['median_ms'] / best['f16']['median_ms']:.2f}x")


if __name__ == "__main__":
    main()

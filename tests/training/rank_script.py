"""Usage: rank_script.py FOLDER. Trains under any launcher or none, and saves what it saw."""

import atexit
import json
import os
import sys
from pathlib import Path

import frit
import safetensors.torch
import torch

from tests.training import jobs


def gloo_threads():
    return sum("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))


folder = Path(sys.argv[1])
# It runs after Frit's own handler.
atexit.register(
    lambda: (folder / f"{trainer.rank}.ended").write_text(str(threads - gloo_threads()))
)
torch.manual_seed(0)
batches = [jobs.tokens(8, length) for length in (9, 9, 12, 10)]
# Only rank 0 starts from the weights that a single process has.
torch.manual_seed(int(os.environ.get("RANK", os.environ.get("PMI_RANK", "0"))))
model, seen = jobs.Decoder(layers=1), {}
for name, options in {
    "plain": {"lr": 0.01, "eps": 1e-3},
    "sharded": {"lr": 0.01, "eps": 1e-3, "shard_optimizer": True, "clip_norm": 0.5},
    "own": {"optimizer": "none"},
}.items():
    trainer = frit.Trainer(model, metrics="accuracy", **options)
    optimizer, seen[name] = torch.optim.SGD(model.parameters(), 0.1), []
    for batch in batches:
        own = {key: x.chunk(trainer.ranks)[trainer.rank] for key, x in batch.items()}
        seen[name] += [trainer.step(**own), trainer.metrics["accuracy"]]
        optimizer.step()
        optimizer.zero_grad()
    if name != "own":
        trainer.save(folder / f"{name}.safetensors")
    elif trainer.rank == 0:
        safetensors.torch.save_file(model.state_dict(), folder / "own.safetensors")

failures = []
bad = own["x"] + 37 * (trainer.rank == trainer.ranks - 1)
# The compiled step meets the first. The second is a new kind of call, so PyTorch meets it.
for arguments, named in (((), {"x": bad}), ((bad,), {})):
    try:
        trainer.step(*arguments, **named, y=own["y"])
    except (frit.Error, IndexError) as error:
        failures.append(str(error))
trainer.lr = trainer.rank
try:
    trainer.step(**own)
except frit.Error as error:
    failures.append(str(error))
# One rank has more batches than the others, which have ended.
try:
    if trainer.rank == 0:
        trainer.step(**own)
except frit.Error as error:
    failures.append(str(error))
threads = gloo_threads()
(folder / f"{trainer.rank}.json").write_text(json.dumps([seen, failures]))

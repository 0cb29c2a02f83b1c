"""Usage: python store.py FRIT NEW_FOLDER

Saves files in each of Frit's formats with the command FRIT, for later versions to open. Run it once
for each release. The right outputs come from PyTorch.
"""

import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch._higher_order_ops.while_loop import while_loop

TARGET_FLAGS = {
    "cpu": ["--target=cpu", "--arch=avx2"],
    "cuda": ["--target=cuda", "--arch=sm_90"],
    "xpu": ["--target=xpu"],
    "interpreter": ["--target=interpreter"],
}
# As fractions of an output's largest value.
EXACT, QUANTISED, HALF = 1e-4, 2e-3, 4e-2
TRAINING_FLAGS = {
    "adamw": ["--optimizer=adamw", "--lr=0.01", "--accumulate=2", "--shuffle", "--seed=7"],
    "sgd": ["--optimizer=sgd", "--lr=0.1", "--momentum=0.9", "--nesterov", "--clip_norm=1"],
}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


class Mixed(nn.Module):
    """Convolutions, attention, indexing, control flow and a buffer that changes."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, groups=8), nn.Hardswish(), nn.AvgPool2d(2), nn.Flatten()),
            nn.Linear(8, 16),
        )
        self.table = nn.Embedding(10, 16)
        self.attention = Attention()
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 8), nn.GELU())
        self.register_buffer("calls", torch.ones(()))

    def forward(self, image, ids):
        self.calls.add_(1)
        hidden = self.attention(self.table(ids) + self.image(image)[:, None])
        y = self.head(hidden).softmax(-1) * self.calls
        chosen = torch.cond(ids.sum() > 0, torch.sin, torch.cos, (y,))
        _, grown = while_loop(
            lambda i, _: i < 3, lambda i, x: (i + 1, x * 2 + 1), (torch.tensor(0), y)
        )
        return chosen.cumsum(1), grown, ids.sort().values


class Regression(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()),
            *(nn.Dropout(dropout), nn.Linear(16, 3)),
        )

    def forward(self, x, y):
        return F.mse_loss(self.layers(x), y)


class Store:
    def __init__(self, frit, folder, scratch):
        self.frit, self.folder, self.scratch = frit, folder, scratch
        self.files = {}

    def call(self, *arguments):
        command = [self.frit, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def export(self, name, module, *example):
        program = torch.export.export(module, example)
        torch.export.save(program, self.scratch / f"{name}.pt2")
        signature = program.graph_signature
        with torch.no_grad():
            outputs = torch.utils._pytree.tree_leaves(copy.deepcopy(module)(*example))
        for kind, names, tensors in [
            ("inputs", signature.user_inputs, example),
            ("outputs", signature.user_outputs, outputs),
        ]:
            named = {key: x.contiguous() for key, x in zip(names, tensors, strict=True)}
            save_file(named, self.folder / f"{name}.{kind}.safetensors")

    def write(self, name, variant, extensions, target, *flags, tolerance=EXACT):
        for extension in extensions.split():
            file = f"{name}.{variant}.{extension}"
            verb = "compile" if extension == "fritx" else "opt"
            output = f"--output={self.folder / file}"
            self.call(verb, self.scratch / f"{name}.pt2", output, *TARGET_FLAGS[target], *flags)
            self.files[file] = {"model": name, "target": target, "tolerance": tolerance}

    def write_models(self):
        self.export("mixed", Mixed().eval(), torch.randn(2, 3, 8, 8), torch.randint(10, (2, 32)))
        self.write("mixed", "program", "frit fritpb", "cpu", "--passes=EmptyPass")
        for target in TARGET_FLAGS:
            tolerance = QUANTISED if target == "xpu" else EXACT
            self.write("mixed", target, "frit fritpb fritx", target, tolerance=tolerance)
        self.write("mixed", "bf16", "fritpb", "cpu", "--precision=bf16", tolerance=HALF)
        f16_weights = "--enable_passes=LinearDynamicFp16UnpackedWeight"
        self.write("mixed", "f16", "fritx", "cpu", f16_weights, tolerance=QUANTISED)

        self.export("attention", Attention().bfloat16(), torch.randn(2, 32, 16).bfloat16())
        fused = "--enable_passes=AttentionRewriter"
        self.write("attention", "cuda", "frit fritpb fritx", "cuda", fused, tolerance=HALF)

        self.export("winograd", nn.Conv2d(32, 32, 3, padding=1), torch.randn(1, 32, 12, 12))
        self.write("winograd", "cpu", "fritx", "cpu")

    def write_checkpoints(self):
        """With dropout only the release itself can say how training goes on."""
        x, y = torch.randn(16, 2, 4, 4), torch.randn(16, 3)
        data = self.folder / "training.data.safetensors"
        save_file({"x": x, "y": y}, data)
        program = torch.export.export(Regression(0.25), (x[:4], y[:4]))
        torch.export.save(program, self.scratch / "training.pt2")
        model = self.folder / "training.fritpb"
        self.call("opt", self.scratch / "training.pt2", "--passes=EmptyPass", f"--output={model}")
        for name, flags in TRAINING_FLAGS.items():
            for steps in (3, 6):
                save = f"--save={self.folder / f'{name}.{steps}.safetensors'}"
                self.call("train", model, f"--data={data}", f"--steps={steps}", save, *flags)

    def write_index(self):
        index = {
            "files": self.files,
            "checkpoints": TRAINING_FLAGS,
            "ops": self.call("ops").splitlines(),
            "passes": [line.split()[0] for line in self.call("passes").splitlines()],
        }
        (self.folder / "index.json").write_text(json.dumps(index, indent=1) + "\n")


def main():
    frit, folder = map(Path, sys.argv[1:])
    folder.mkdir()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(frit, folder, Path(scratch))
        store.write_models()
        store.write_checkpoints()
        store.write_index()


if __name__ == "__main__":
    main()

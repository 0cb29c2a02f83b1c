"""`frit check --train` passes healthy models, and names a gradient that is wrong by 1%."""

import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

FRIT = Path("tests/check/frit_planted").absolute()
CLASSES = 5


class Residual(nn.Sequential):
    def forward(self, x):
        return F.relu(x + super().forward(x))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(16, 16, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(20, 16), nn.RMSNorm(16)
        self.qkv, self.gate = nn.Linear(16, 48), nn.Linear(16, 32)

    def forward(self, ids):
        x = self.table(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        gate, up = self.gate(x).chunk(2, -1)
        return F.silu(gate) * up


def normed(*arguments, **options):
    """The convolution's bias has a gradient that is zero by mathematics."""
    convolution = nn.Conv2d(*arguments, **options)
    return convolution, nn.BatchNorm2d(convolution.out_channels)


def encoder(**options):
    """So has the bias of its keys."""
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options)


IMAGE, SEQUENCE, ROWS, TOKENS = (4, 3, 8, 8), (4, 6, 16), (16, 12), None
ARCHITECTURES = {
    "convolution": (IMAGE, lambda: [*normed(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2)]),
    "resnet": (
        IMAGE,
        lambda: [
            *normed(3, 8, 3),
            Residual(*normed(8, 8, 3, padding=1), nn.ReLU(), *normed(8, 8, 1)),
        ],
    ),
    "mobilenet": (
        IMAGE,
        lambda: [*normed(3, 8, 1), nn.ReLU6(), *normed(8, 8, 3, groups=8), *normed(8, 4, 1)],
    ),
    "unet": (
        IMAGE,
        lambda: [
            *(nn.Conv2d(3, 4, 3, 2), nn.GroupNorm(4, 4), nn.SiLU()),
            *(nn.ConvTranspose2d(4, 4, 2, 2), nn.InstanceNorm2d(4, affine=True)),
        ],
    ),
    "mlp": (ROWS, lambda: [nn.Linear(12, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1)]),
    "encoder": (SEQUENCE, lambda: [encoder()]),
    "vit": (
        IMAGE,
        lambda: [nn.Conv2d(3, 6, 2, 2), nn.Flatten(2), encoder(norm_first=True, activation="gelu")],
    ),
    "decoder": (TOKENS, lambda: [Decoder()]),
    "lstm": (SEQUENCE, lambda: [Recurrent(nn.LSTM), nn.BatchNorm1d(6)]),
    "gru": (SEQUENCE, lambda: [nn.Conv1d(6, 6, 1), nn.LayerNorm(16), Recurrent(nn.GRU)]),
}


class Classifier(nn.Module):
    def __init__(self, layers, x):
        super().__init__()
        self.body = nn.Sequential(*layers, nn.Flatten())
        self.head = nn.Linear(self.body(x).shape[1], CLASSES)

    def forward(self, x, y):
        return F.cross_entropy(self.head(self.body(x)), y)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def check(request, tmp_path_factory):
    torch.manual_seed(0)
    shape, layers = ARCHITECTURES[request.param]
    x = torch.randn(shape) if shape else torch.randint(20, (4, 6))
    y = torch.randint(CLASSES, (len(x),))
    folder = tmp_path_factory.mktemp(request.param)
    torch.export.save(torch.export.export(Classifier(layers(), x), (x, y)), folder / "model.pt2")
    safetensors.torch.save_file({"x": x, "y": y}, folder / "batch.safetensors")

    def run(*flags):
        command = [FRIT, "check", "model.pt2", "--train", "--inputs=batch.safetensors", *flags]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return run


def test_a_healthy_model_passes(check):
    done = check()
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "planted, culprit",
    [
        ("ScaleGradient", "pass ScaleGradient diverges"),
        ("CopyGradientWrongly", "kernel wrong_copy"),
    ],
)
def test_a_wrong_gradient_is_named(check, planted, culprit):
    done = check(f"--enable_passes={planted}")
    assert done.returncode == 1 and culprit in done.stderr, done.stderr

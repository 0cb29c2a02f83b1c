"""Small models and helpers that the tests of training share."""

import re

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from tests import harness


class Block(nn.Module):
    def __init__(self, width, dropout=0.0):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = dropout

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(-1, (8, -1)).transpose(1, 2)
        q, k, v = heads.split([4, 2, 2], 1)
        share = self.dropout * self.training
        mixed = F.scaled_dot_product_attention(q, k, v, None, share, True, enable_gqa=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Decoder(nn.Module):
    def __init__(self, words=37, width=32, layers=2, dropout=0.0):
        super().__init__()
        self.words, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.blocks = nn.Sequential(*(Block(width, dropout) for _ in range(layers)))

    def forward(self, x, y):
        logits = self.head(self.blocks(self.words(x)))
        loss = F.cross_entropy(logits.flatten(0, 1), y.flatten())
        return {"loss": loss, "accuracy": (logits.argmax(-1) == y).float().mean()}


def tokens(rows, length=9, words=37):
    x = torch.randint(words, (rows, length))
    return {"x": x, "y": (x + 1) % words}


def saved(model, batch, path):
    example = tuple(x.clone() for x in batch.values())
    torch.export.save(torch.export.export(model, example), path)
    return path


def succeeds(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def losses_in(log):
    return [float(loss) for loss in re.findall(r"^step \S+  loss (\S+)", log, re.MULTILINE)]


def tensors_in(checkpoint):
    tensors = safetensors.torch.load(checkpoint.read_bytes())
    return {name: x for name, x in tensors.items() if "/settings/" not in name}


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        harness.assert_close(actual[name], x, name)


def eager_losses(model, optimizer, batches):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**batch)["loss"]
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses

"""The training workloads' models. Each returns its loss, and has no dropout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.training_settings import GPT_HEADS


class Classifier(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.model(x).flatten(0, -2), labels.flatten())


class GptBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (GPT_HEADS, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, tokens: int, width: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(tokens, width)
        self.blocks = nn.Sequential(*(GptBlock(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.positions(torch.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def mlp_step(scale: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    batch = 128 * scale
    return Classifier(nn.Sequential(*layers)), (
        torch.randn(batch, 784),
        torch.randint(10, (batch,)),
    )


def gpt_step(scale: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    vocabulary, tokens = 256, 128
    ids, labels = (torch.randint(vocabulary, (8 * scale, tokens)) for _ in range(2))
    return Classifier(Gpt(vocabulary, tokens, width=256, layers=4)), (ids, labels)


def resnet18_step(scale: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
    import torchvision

    model = Classifier(torchvision.models.resnet18(num_classes=10))
    return model, (torch.randn(32 * scale, 3, 32, 32), torch.randint(10, (32 * scale,)))

"""Architectures that no other benchmark has. Measure on them, but never tune on them."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.workloads import Instance, Workload, perturb_constant_parameters

TIME_WIDTH, TEXT_WIDTH = 512, 768


class TimedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, 1, 1))
            for width in (inputs, outputs)
        )
        self.time = nn.Linear(TIME_WIDTH, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x) + self.time(F.silu(time))[..., None, None])


class Attention(nn.Module):
    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (
            nn.Linear(inputs, width, bias=False) for inputs in (width, context, context)
        )
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        parts = (self.query(x), self.key(context), self.value(context))
        query, key, value = (part.unflatten(2, (8, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.out(attended.transpose(1, 2).flatten(2))


class SpatialTransformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, width), Attention(width, TEXT_WIDTH)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        x = self.enter(image).flatten(2).transpose(1, 2)
        normed = self.norms[0](x)
        x = x + self.own(normed, normed)
        x = x + self.cross(self.norms[1](x), text)
        values, gates = self.widen(self.norms[2](x)).chunk(2, -1)
        x = x + self.narrow(values * F.gelu(gates))
        return image + self.leave(x.transpose(1, 2).reshape(image.shape))


class DiffusionUnet(nn.Module):
    """Stable Diffusion's denoiser, with one block at each of three narrower levels."""

    def __init__(self, widths: tuple[int, ...] = (128, 256, 512)) -> None:
        super().__init__()
        self.time = nn.Sequential(
            nn.Linear(128, TIME_WIDTH), nn.SiLU(), nn.Linear(TIME_WIDTH, TIME_WIDTH)
        )
        self.enter = nn.Conv2d(4, widths[0], 3, 1, 1)
        before, after = (widths[0], *widths[:-1]), (*widths[1:], widths[-1])
        self.down = nn.ModuleList(map(TimedResidual, before, widths))
        self.up = nn.ModuleList(TimedResidual(a + b, b) for a, b in zip(after, widths, strict=True))
        self.attend_down, self.attend_up = (
            nn.ModuleList(map(SpatialTransformer, widths)) for _ in range(2)
        )
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in widths[:-1])
        self.grow = nn.ModuleList(nn.Conv2d(width, width, 3, 1, 1) for width in widths[1:])
        self.middle = TimedResidual(widths[-1], widths[-1])
        self.leave = nn.Sequential(
            nn.GroupNorm(32, widths[0]), nn.SiLU(), nn.Conv2d(widths[0], 4, 3, 1, 1)
        )

    def forward(self, latents: Tensor, step: Tensor, text: Tensor) -> Tensor:
        angles = step[:, None] * torch.exp(-math.log(10000) / 64 * torch.arange(64))
        time = self.time(torch.cat([angles.cos(), angles.sin()], 1))
        x, skips = self.enter(latents), []
        for level, block in enumerate(self.down):
            x = self.shrink[level - 1](x) if level > 0 else x
            x = self.attend_down[level](block(x, time), text)
            skips.append(x)
        x = self.middle(x, time)
        for level in reversed(range(len(self.up))):
            x = self.attend_up[level](self.up[level](torch.cat([x, skips.pop()], 1), time), text)
            x = self.grow[level - 1](F.interpolate(x, scale_factor=2.0)) if level > 0 else x
        return self.leave(x)


class SegmentationUnet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layers = [
                (nn.Conv2d(width, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
                for width in (inputs, outputs)
            ]
            return nn.Sequential(*itertools.chain(*layers))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class Recommender(nn.Module):
    """DLRM: bags of embeddings, their products in pairs, and two MLPs."""

    def __init__(self, tables: int, rows: int) -> None:
        super().__init__()

        def mlp(*widths: int) -> nn.Module:
            layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
            return nn.Sequential(*itertools.chain(*layers))

        # ONNX would run an `EmbeddingBag` as a loop.
        self.tables = nn.ModuleList(nn.Embedding(rows, 64) for _ in range(tables))
        self.bottom = mlp(13, 512, 256, 64)
        self.pairs = nn.Buffer(torch.tril_indices(tables + 1, tables + 1, -1))
        self.top = nn.Sequential(mlp(64 + self.pairs.shape[1], 512, 512, 256), nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        features = [self.bottom(dense)]
        features += [table(ids[index]).mean(1) for index, table in enumerate(self.tables)]
        stacked = torch.stack(features, 1)
        products = (stacked @ stacked.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([features[0], products], 1)).sigmoid()


class LstmTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10000, 256)
        self.lstm = nn.LSTM(256, 384, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(768, 48)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0])


class SpeechEncoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor) -> Tensor:
        return self.model(features).last_hidden_state


def diffusion_unet(scale: int) -> Instance:
    inputs = torch.randn(scale, 4, 32, 32), torch.full((scale,), 20.0)
    model = perturb_constant_parameters(DiffusionUnet())
    return model, (*inputs, torch.randn(scale, 77, TEXT_WIDTH))


def conformer(scale: int) -> Instance:
    from transformers import Wav2Vec2BertConfig, Wav2Vec2BertModel

    # With fused attention, its export to ONNX fails.
    config = Wav2Vec2BertConfig(
        hidden_size=256,
        num_hidden_layers=12,
        num_attention_heads=4,
        intermediate_size=1024,
        attn_implementation="eager",
    )
    model = SpeechEncoder(perturb_constant_parameters(Wav2Vec2BertModel(config)))
    return model, (torch.randn(scale, 250, 160),)


def swin_tiny(scale: int) -> Instance:
    return workloads.torchvision_classifier("swin_t", scale)


def dlrm(scale: int) -> Instance:
    inputs = torch.randn(512 * scale, 13), torch.randint(20000, (26, 512 * scale, 8))
    return Recommender(26, 20000), inputs


def lstm_tagger(scale: int) -> Instance:
    return LstmTagger(), (torch.randint(10000, (8 * scale, 48)),)


def segmentation_unet(scale: int) -> Instance:
    model = perturb_constant_parameters(SegmentationUnet())
    workloads.calibrate_batch_norms(model, torch.randn(2, 3, 256, 256))
    return model, (torch.randn(scale, 3, 256, 256),)


UNSEEN = {
    factory.__name__: Workload(factory.__name__, "inference", factory)
    for factory in (diffusion_unet, conformer, swin_tiny, dlrm, lstm_tagger, segmentation_unet)
}

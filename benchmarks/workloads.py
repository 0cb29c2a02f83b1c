"""The benchmark's models and their inputs: f32, with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import training_models
from benchmarks.training_settings import TRAINING

Instance = tuple[nn.Module, tuple[Tensor, ...]]
TOKENS = 128


class BiasGelu(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.randn(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x + self.bias)


class ResidualLayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))
        self.bias = nn.Parameter(torch.randn(width))

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return F.layer_norm(x + residual, self.weight.shape, self.weight, self.bias, eps=1e-5)


class MaskedSoftmax(nn.Module):
    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        return (scores * 0.125).masked_fill(mask, float("-inf")).softmax(-1)


class SwigluRmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        hidden = F.silu(gate) * up
        return hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class AdamwUpdate(nn.Module):
    """Maps each (parameter, gradient, mean, variance) to a new (parameter, mean, variance)."""

    def forward(self, *state: Tensor) -> tuple[Tensor, ...]:
        rate, decay, beta1, beta2, step = 1e-2, 0.1, 0.9, 0.999, 10
        updated = []
        for first in range(0, len(state), 4):
            parameter, gradient, mean, variance = state[first : first + 4]
            mean = beta1 * mean + (1 - beta1) * gradient
            variance = beta2 * variance + (1 - beta2) * gradient * gradient
            direction = mean / (1 - beta1**step) / ((variance / (1 - beta2**step)).sqrt() + 1e-8)
            updated += [parameter * (1 - rate * decay) - rate * direction, mean, variance]
        return tuple(updated)


class ColumnSum(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sum(0)


class TextEncoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class LanguageModel(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, use_cache=False).logits


def bias_gelu(scale: int) -> Instance:
    return BiasGelu(3072), (torch.randn(4096 * scale, 3072),)


def residual_layer_norm(scale: int) -> Instance:
    return ResidualLayerNorm(768), (torch.randn(8192 * scale, 768), torch.randn(8192 * scale, 768))


def masked_softmax(scale: int) -> Instance:
    batch = 8 * scale
    is_padding = torch.arange(256) >= torch.randint(128, 257, (batch, 1, 1, 1))
    return MaskedSoftmax(), (8 * torch.randn(batch, 12, 256, 256), is_padding)


def swiglu_rms_norm(scale: int) -> Instance:
    return SwigluRmsNorm(2048), (torch.randn(4096 * scale, 2048), torch.randn(4096 * scale, 2048))


def adamw(scale: int) -> Instance:
    state = []
    for shape in 4 * [(1280 * scale, 768), (1280 * scale,), (768 * scale, 1280), (768 * scale,)]:
        state += [torch.randn(shape) for _ in range(3)] + [torch.rand(shape) + 0.1]
    return AdamwUpdate(), tuple(state)


def column_sum(scale: int) -> Instance:
    return ColumnSum(), (torch.randn(65536 * scale, 256),)


def perturb_constant_parameters(model: nn.Module) -> nn.Module:
    """Libraries start biases at 0 and gains at 1, which would hide a contender that drops them."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter.data += 0.02 * torch.randn_like(parameter)
    return model


def calibrate_batch_norms(model: nn.Module, images: Tensor) -> None:
    """With default statistics, activations explode or vanish and a comparison means nothing."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)


# The model libraries are imported on use, because each takes seconds to load.
def torchvision_classifier(architecture: str, scale: int) -> Instance:
    import torchvision

    model = perturb_constant_parameters(torchvision.models.get_model(architecture))
    calibrate_batch_norms(model, torch.randn(4, 3, 224, 224))
    return model, (torch.randn(scale, 3, 224, 224),)


def minilm(scale: int) -> Instance:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = TextEncoder(perturb_constant_parameters(BertModel(config, add_pooling_layer=False)))
    attention_mask = (torch.arange(TOKENS) < torch.randint(96, TOKENS, (scale, 1))).long()
    return model, (torch.randint(config.vocab_size, (scale, TOKENS)), attention_mask)


def gpt2(scale: int) -> Instance:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config()
    model = LanguageModel(perturb_constant_parameters(GPT2LMHeadModel(config)))
    return model, (torch.randint(config.vocab_size, (scale, TOKENS)),)


def vit_tiny(scale: int) -> Instance:
    import timm

    model = perturb_constant_parameters(timm.create_model("vit_tiny_patch16_224"))
    return model, (torch.randn(scale, 3, 224, 224),)


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    factory: Callable[[int], Instance]
    forces_avx2: bool = False

    @property
    def model_name(self) -> str:
        """What follows a hyphen in the name tells other sizes or settings apart."""
        return self.name.partition("-")[0]

    def build(self, scale: int = 1) -> Instance:
        """The same model and inputs in every process. `scale` multiplies the rows or the batch."""
        torch.manual_seed(0)
        model, inputs = self.factory(scale)
        return model.train(self.kind == TRAINING), inputs


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("bias_gelu", "fusion", bias_gelu),
        Workload("residual_layer_norm", "fusion", residual_layer_norm),
        Workload("masked_softmax", "fusion", masked_softmax),
        Workload("swiglu_rms_norm", "fusion", swiglu_rms_norm),
        Workload("adamw", "fusion", adamw),
        Workload("column_sum", "fusion", column_sum),
        Workload("resnet18", "inference", partial(torchvision_classifier, "resnet18")),
        Workload("resnet50", "inference", partial(torchvision_classifier, "resnet50")),
        Workload("mobilenet_v2", "inference", partial(torchvision_classifier, "mobilenet_v2")),
        Workload("minilm", "inference", minilm),
        Workload("gpt2", "inference", gpt2),
        Workload("vit_tiny", "inference", vit_tiny),
        Workload("mlp_step", TRAINING, training_models.mlp_step),
        Workload("gpt_step", TRAINING, training_models.gpt_step),
        Workload("resnet18_step", TRAINING, training_models.resnet18_step),
    ]
}

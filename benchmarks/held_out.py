"""A second set, to show that the gains are general. Measure on it, but never tune on it."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks import training_models, workloads
from benchmarks.training_settings import TRAINING
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import WORKLOADS, Instance, Workload


class DecodingStep(nn.Module):
    """The next token's logits and each layer's longer keys and values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids=input_ids, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=12,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=32000,
    )
    return workloads.perturb_constant_parameters(LlamaForCausalLM(config))


def llama_prefill(scale: int) -> Instance:
    return workloads.LanguageModel(llama()), (torch.randint(32000, (scale, 203)),)


def llama_decode(scale: int) -> Instance:
    past = [torch.randn(scale, 3, 203, 64) for _ in range(2 * 12)]
    return DecodingStep(llama()), (torch.randint(32000, (scale, 1)), *past)


def odd_layer_norm(scale: int) -> Instance:
    inputs = tuple(torch.randn(5003 * scale, 1001) for _ in range(2))
    return workloads.ResidualLayerNorm(1001), inputs


def odd_softmax(scale: int) -> Instance:
    is_padding = torch.arange(197) >= torch.randint(99, 198, (13 * scale, 1, 1, 1))
    return workloads.MaskedSoftmax(), (8 * torch.randn(13 * scale, 7, 197, 197), is_padding)


def odd_resnet18(scale: int) -> Instance:
    model, _ = workloads.torchvision_classifier("resnet18", scale)
    return model, (torch.randn(3 * scale, 3, 171, 197),)


def odd_minilm(scale: int) -> Instance:
    model, inputs = workloads.minilm(5 * scale)
    return model, tuple(x[:, -77:].contiguous() for x in inputs)


def odd_gpt_step(scale: int) -> Instance:
    model, inputs = training_models.gpt_step(scale)
    return model, tuple(x[: 5 * scale, :99].contiguous() for x in inputs)


def classifier(architecture: str, batch: int, scale: int) -> Instance:
    return workloads.torchvision_classifier(architecture, batch * scale)


HELD_OUT = {
    workload.name: workload
    for workload in [
        Workload("residual_layer_norm-odd", "fusion", odd_layer_norm),
        Workload("masked_softmax-odd", "fusion", odd_softmax),
        Workload("resnet18-odd", "inference", odd_resnet18),
        Workload("minilm-odd", "inference", odd_minilm),
        Workload("gpt_step-odd", TRAINING, odd_gpt_step),
        Workload("resnet50-batch_8", "inference", partial(classifier, "resnet50", 8)),
        Workload("convnext_tiny", "inference", partial(classifier, "convnext_tiny", 1)),
        Workload("efficientnet_b0", "inference", partial(classifier, "efficientnet_b0", 1)),
        Workload("llama-prefill", "inference", llama_prefill),
        Workload("llama-decode", "inference", llama_decode),
        *(
            replace(WORKLOADS[name], name=f"{name}-avx2", forces_avx2=True)
            for name in ("bias_gelu", "resnet50", "vit_tiny")
        ),
    ]
}
ALL_WORKLOADS = WORKLOADS | HELD_OUT | UNSEEN

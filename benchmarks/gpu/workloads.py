"""The GPU benchmark's training steps, at their published sizes. They have no dropout."""

import torch
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.training_models import Classifier
from benchmarks.training_settings import TRAINING
from benchmarks.workloads import Instance, LanguageModel, Workload


class MaskedLanguageModel(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss


def gpt2_step(scale: int) -> Instance:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    ids, labels = (torch.randint(config.vocab_size, (scale, config.n_positions)) for _ in range(2))
    return Classifier(LanguageModel(GPT2LMHeadModel(config))), (ids, labels)


def bert_step(scale: int) -> Instance:
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    batch, tokens = 2 * scale, config.max_position_embeddings
    ids = torch.randint(config.vocab_size, (batch, tokens))
    mask = torch.arange(tokens) < torch.randint(tokens // 2, tokens, (batch, 1))
    labels = ids.where(mask & (torch.rand(batch, tokens) < 0.15), -100)
    return MaskedLanguageModel(BertForMaskedLM(config)), (ids, mask.long(), labels)


def resnet50_step(scale: int) -> Instance:
    import torchvision

    batch = 16 * scale
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    return Classifier(torchvision.models.resnet50()), (images, labels)


# What each kind's rows or batch are multiplied by.
SCALES = {"fusion": 16, "inference": 32, TRAINING: 8}
WORKLOADS = {name: each for name, each in workloads.WORKLOADS.items() if each.kind != TRAINING} | {
    factory.__name__: Workload(factory.__name__, TRAINING, factory)
    for factory in (gpt2_step, bert_step, resnet50_step)
}

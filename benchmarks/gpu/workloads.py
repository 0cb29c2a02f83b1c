"""The GPU benchmark's workloads. The training steps have their published sizes, and no dropout."""

from functools import partial

import torch
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.streams import models
from benchmarks.streams.traffic import STREAMS, STREAMS_SET, Stream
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


def requests_of(stream: Stream) -> list[tuple[Tensor, ...]]:
    return [
        tuple(map(torch.as_tensor, stream.inputs(shape, seed).values()))
        for seed, shape in enumerate(stream.shapes())
    ]


def streamed(stream: Stream, _scale: int) -> Instance:
    # PyTorch would take a size of 1 to be fixed, and two equal sizes to be one.
    example = next(x for x in requests_of(stream) if len({1, *x[0].shape}) > x[0].dim())
    return models.build(stream), example


# What each kind's rows or batch are multiplied by.
SCALES = {"fusion": 16, "inference": 32, TRAINING: 8, STREAMS_SET: 1}
WORKLOADS = {
    each.name: each
    for each in [
        *(each for each in workloads.WORKLOADS.values() if each.kind != TRAINING),
        *(
            Workload(step.__name__, TRAINING, step)
            for step in (gpt2_step, bert_step, resnet50_step)
        ),
        *(
            Workload(name, STREAMS_SET, partial(streamed, STREAMS[name]))
            for name in ("minilm-stream", "distilbert-stream")
        ),
    ]
}

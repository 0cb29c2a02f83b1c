"""The streams' models: f32, with seeded random weights, and the axes that they declare to vary."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.streams.traffic import Stream
from benchmarks.workloads import TextEncoder, perturb_constant_parameters

VARYING_AXES = {
    "input_ids": (0, 1),
    "attention_mask": (0, 1),
    "labels": (0,),
    "audio": (1,),
    "x": (2, 3),
}


class SpeechEncoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, audio: Tensor) -> Tensor:
        return self.model(audio).last_hidden_state


class Backbone(nn.Module):
    """A ResNet's last three stages' features, which a detector's neck takes."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1
        )
        self.stages = nn.ModuleList([resnet.layer2, resnet.layer3, resnet.layer4])

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return tuple(features[1:])


class TextClassifierLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        logits = self.model(input_ids=input_ids, attention_mask=attention_mask).logits
        return F.cross_entropy(logits, labels)


def distilbert() -> nn.Module:
    from transformers import DistilBertConfig, DistilBertModel

    return TextEncoder(perturb_constant_parameters(DistilBertModel(DistilBertConfig())))


def wav2vec2() -> nn.Module:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    model = Wav2Vec2Model(Wav2Vec2Config(mask_time_prob=0.0))
    # As for any deployment. A peer would otherwise work out this weight again for each request.
    nn.utils.parametrize.remove_parametrizations(model.encoder.pos_conv_embed.conv, "weight")
    return SpeechEncoder(perturb_constant_parameters(model))


def resnet50_backbone() -> nn.Module:
    resnet: Any = workloads.torchvision_classifier("resnet50", 1)[0]
    # A trained network's residual branches are small. With gains of 1 each block magnifies
    # rounding, until even eager's features are 1e-4 from those of f64.
    for name, parameter in resnet.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.data *= 0.25
    workloads.calibrate_batch_norms(resnet, torch.randn(4, 3, 224, 224))
    return Backbone(resnet)


def bert_mini_step() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    return TextClassifierLoss(perturb_constant_parameters(BertForSequenceClassification(config)))


FACTORIES: dict[str, Callable[[], nn.Module]] = {
    "minilm": lambda: workloads.minilm(1)[0],
    "distilbert": distilbert,
    "wav2vec2": wav2vec2,
    "mobilenet_v2": lambda: workloads.torchvision_classifier("mobilenet_v2", 1)[0],
    "resnet50_backbone": resnet50_backbone,
    "bert_mini_step": bert_mini_step,
}


def build(stream: Stream) -> nn.Module:
    """The same model in every process."""
    torch.manual_seed(0)
    return FACTORIES[stream.name.partition("-")[0]]().train(stream.trains)

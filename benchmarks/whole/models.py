"""Models with their pre-processing and post-processing, whose shapes or work depend on data."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

Inputs = dict[str, Tensor]
ONNX, EXPORT = "model.onnx", "model.pt2"
LEARNING_RATE = 1e-3


@dataclasses.dataclass(frozen=True)
class Model:
    # None if there is only a file.
    module: Callable[[], nn.Module] | None
    # Of each size.
    cases: Callable[[], dict[str, Inputs]]
    # Writes ONNX or EXPORT or both into a folder. Frit takes the second if it is there.
    write: Callable[[Any, Inputs, Path], None]
    trains: bool = False
    # If so, the rows of its outputs go together, and near ties may put them in another order.
    detects: bool = False


def _export(module: nn.Module, inputs: Inputs, folder: Path, axes: dict[str, list[int]]) -> Any:
    shapes = {name: dict.fromkeys(axes.get(name, ()), Dim.DYNAMIC) for name in inputs}
    program = torch.export.export(module, (), inputs, dynamic_shapes=shapes)
    torch.export.save(program, folder / EXPORT)
    return program


def _write_piper(_module: None, _inputs: Inputs, folder: Path) -> None:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copy(huggingface_hub.hf_hub_download("rhasspy/piper-voices", name), folder / ONNX)


def _utterance(count: int) -> Inputs:
    """Random phonemes, with the padding symbol between them. The scales switch the noise off."""
    ids = torch.randint(14, 120, (1, count)) * (torch.arange(count) % 2 == 0)
    return {
        "input": ids,
        "input_lengths": torch.tensor([count]),
        "scales": torch.tensor([0, 1.0, 0]),
    }


class Transcriber(nn.Module):
    """Whisper from the waveform to the logits of some tokens."""

    def __init__(self) -> None:
        super().__init__()
        name = "openai/whisper-tiny"
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        filters = transformers.WhisperFeatureExtractor.from_pretrained(name).mel_filters
        self.filters: Tensor
        self.register_buffer("filters", torch.tensor(filters.T, dtype=torch.float32).contiguous())

    def forward(self, waveform: Tensor, tokens: Tensor) -> Tensor:
        padded = functional.pad(waveform, (0, 480_000 - waveform.size(1)))
        spectra = torch.stft(padded, 400, 160, window=torch.hann_window(400), return_complex=True)
        mels = (self.filters @ spectra[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        features = (torch.maximum(mels, mels.max() - 8) + 4) / 4
        logits: Tensor = self.model(features, decoder_input_ids=tokens, use_cache=False).logits
        return logits


def _write_transcriber(module: nn.Module, inputs: Inputs, folder: Path) -> None:
    program = _export(module, inputs, folder, {"waveform": [1], "tokens": [1]})
    torch.onnx.export(program, f=folder / ONNX, external_data=False)


def _recording(seconds: int) -> Inputs:
    time = torch.arange(16_000 * seconds) / 16_000
    waveform = 0.3 * torch.sin(900 * time + 40 * torch.sin(7 * time)) + 0.02 * torch.randn_like(
        time
    )
    return {"waveform": waveform[None], "tokens": torch.randint(50_000, (1, 3 * seconds))}


def _picture(height: int, width: int) -> Inputs:
    """Noise with a photograph's spectrum: as much contrast at every scale."""
    octaves = [torch.randn(1, 3, 2**i, 2**i) for i in range(1, 8)]
    resized = [functional.interpolate(x, (height, width), mode="bilinear") for x in octaves]
    return {"image": (0.5 + 0.12 * torch.cat(resized).sum(0)).clamp(0, 1)}


class Detector(nn.Module):
    """Its weights are random. Its norms are fitted to pictures, so that its scores differ."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = torchvision.models.get_model(name, weights_backbone=None).eval()
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.train().momentum = 1
        with torch.no_grad():
            for name, weight in self.model.named_parameters():
                weight *= 20 if name.endswith(("cls_score.weight", "cls_logits.weight")) else 1
            self.model([_picture(320, 320)["image"] for _ in range(8)])

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (found,) = self.model([image])
        return found["boxes"], found["scores"], found["labels"]


def _write_detector(module: nn.Module, inputs: Inputs, folder: Path) -> None:
    """As torchvision documents it: its detectors have branches that torch.export cannot follow."""
    axes = {"image": {1: "height", 2: "width"}}
    options: Any = {"input_names": ["image"], "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(module, (inputs["image"],), folder / ONNX, dynamo=False, **options)


def _detector(name: str) -> Model:
    sizes = [(240, 320), (480, 640), (500, 375)]
    cases = lambda: {f"{h} x {w}": _picture(h, w) for h, w in sizes}  # noqa: E731
    return Model(functools.partial(Detector, name), cases, _write_detector, detects=True)


class Mixtral(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes: Any = {"vocab_size": 8000, "hidden_size": 512, "intermediate_size": 1792}
        sizes |= {"num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 2}
        self.model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes))

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.model(ids, use_cache=False).logits
        return logits


class GraphAttention(nn.Module):
    """Two layers, on the edges that are no loops. The loss is over the nodes that have a label."""

    HEADS, WIDTH, FEATURES, CLASSES = 4, 32, 128, 10

    def __init__(self) -> None:
        super().__init__()
        hidden = self.HEADS * self.WIDTH
        self.layers = nn.ModuleList(nn.Linear(size, hidden) for size in (self.FEATURES, hidden))
        self.attention = nn.Parameter(0.1 * torch.randn(2, 2, self.HEADS, self.WIDTH))
        self.head = nn.Linear(hidden, self.CLASSES)

    def forward(self, x: Tensor, edges: Tensor, labels: Tensor, is_labelled: Tensor) -> Tensor:
        source, target = edges[:, edges[0] != edges[1]]
        for layer, (of_source, of_target) in zip(self.layers, self.attention, strict=True):
            h = layer(x).unflatten(1, (self.HEADS, self.WIDTH))
            scores = (h * of_source).sum(-1).index_select(0, source)
            scores = scores + (h * of_target).sum(-1).index_select(0, target)
            scores, zeros = functional.leaky_relu(scores, 0.2), h.new_zeros(h.shape[:2])
            peaks = zeros.index_reduce(0, target, scores.detach(), "amax", include_self=False)
            weights = (scores - peaks.index_select(0, target)).exp()
            totals = zeros.index_add(0, target, weights)
            shares = weights / totals.index_select(0, target)
            messages = h.index_select(0, source) * shares[..., None]
            x = functional.elu(h.index_add(0, target, messages)).flatten(1)
        return functional.cross_entropy(self.head(x[is_labelled]), labels[is_labelled])


def _graph(nodes: int) -> Inputs:
    return {
        "x": torch.randn(nodes, GraphAttention.FEATURES),
        "edges": torch.randint(nodes, (2, 8 * nodes)),
        "labels": torch.randint(GraphAttention.CLASSES, (nodes,)),
        "is_labelled": torch.rand(nodes) < 0.3,
    }


MODELS = {
    "piper": Model(
        None, lambda: {f"{n} symbols": _utterance(n) for n in (41, 121, 301)}, _write_piper
    ),
    "whisper": Model(
        Transcriber, lambda: {f"{n} s": _recording(n) for n in (3, 11, 28)}, _write_transcriber
    ),
    "faster_rcnn": _detector("fasterrcnn_mobilenet_v3_large_320_fpn"),
    "ssd": _detector("ssdlite320_mobilenet_v3_large"),
    "mixtral": Model(
        Mixtral,
        lambda: {f"{n} tokens": {"ids": torch.randint(8000, (1, n))} for n in (4, 64, 512)},
        functools.partial(_export, axes={"ids": [1]}),
    ),
    "graph_attention": Model(
        GraphAttention,
        lambda: {f"{n:,} nodes": _graph(n) for n in (500, 3000, 20_000)},
        functools.partial(
            _export, axes={"x": [0], "edges": [1], "labels": [0], "is_labelled": [0]}
        ),
        trains=True,
    ),
}


def module_and_cases(name: str) -> tuple[Any, dict[str, Inputs]]:
    """They are the same in every process."""
    model = MODELS[name]
    torch.manual_seed(0)
    cases = model.cases()
    return model.module and model.module().train(model.trains), cases

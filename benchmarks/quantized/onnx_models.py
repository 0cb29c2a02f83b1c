"""Quantised ONNX files, each with inputs and the f32 model's outputs for them."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from safetensors.numpy import save_file

from benchmarks import files
from benchmarks.peers import onnxruntime_loader
from benchmarks.quantized import language_models

Case = dict[str, Any]
# The first is timed. All count towards the distance from f32, which varies much from case to case.
CASES = 8


def _minilm(folder: Path) -> tuple[list[Case], list[Any]]:
    fetch = functools.partial(huggingface_hub.hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    shutil.copy(fetch("onnx/model_quantized.onnx"), folder / files.ONNX_MODEL)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=fetch("tokenizer.json"))
    decode = transformers.AutoTokenizer.from_pretrained(language_models.HUB_NAME).decode
    cases = []
    for passage in language_models.passages(CASES, 256):
        ids = tokenizer(
            decode(passage), truncation=True, max_length=128, return_tensors="np"
        ).input_ids
        cases.append(
            {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
        )
    run = onnxruntime_loader(0)(Path(fetch("onnx/model.onnx")))
    return cases, [run(case)[0] for case in cases]


def _image() -> Case:
    """Noise with a photograph's spectrum: as much contrast at every scale."""
    octaves = [torch.randn(1, 3, 2**i, 2**i) + torch.randn(1, 1, 2**i, 2**i) for i in range(1, 8)]
    resized = [torch.nn.functional.interpolate(x, 224, mode="bilinear") for x in octaves]
    return {"image": (0.35 * torch.stack(resized).sum(0)).clamp(-2, 2.4).numpy()}


def _classifier(name: str, folder: Path) -> tuple[list[Case], list[Any]]:
    import timm
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        remaining = iter(range(16))

        def get_next(self) -> Case | None:
            return None if next(self.remaining, None) is None else _image()

    torch.manual_seed(0)
    model, cases = timm.create_model(name, pretrained=True).eval(), [_image() for _ in range(CASES)]
    wide = folder / "f32.onnx"
    torch.onnx.export(
        model, (torch.tensor(cases[0]["image"]),), wide, input_names=["image"], external_data=False
    )
    # Unsigned activations and a scale for each channel are what ONNX Runtime advises for x86.
    types = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quantize_static(wide, folder / files.ONNX_MODEL, Images(), **types)
    return cases, [model(torch.tensor(case["image"])).numpy() for case in cases]


def _smollm2(past: int, tokens: int, folder: Path) -> tuple[list[Case], list[Any]]:
    model = language_models.load(language_models.SMALL)
    language_models.write_onnx(model, "int4", built := folder / "built")
    for file in built.glob("model.onnx*"):
        file.rename(folder / file.name)
    cases, expected = [], []
    for ids in language_models.passages(CASES, past + tokens)[:, None]:
        outputs = model(ids)
        case = {"input_ids": ids[:, past:], "attention_mask": torch.ones_like(ids)}
        for index, layer in enumerate(outputs.past_key_values.layers):
            case[f"past_key_values.{index}.key"] = layer.keys[:, :, :past]
            case[f"past_key_values.{index}.value"] = layer.values[:, :, :past]
        cases.append({name: value.contiguous().numpy() for name, value in case.items()})
        expected.append(outputs.logits[:, past:].numpy())
    return cases, expected


MODELS: dict[str, Callable[[Path], tuple[list[Case], list[Any]]]] = {
    "minilm_dynamic": _minilm,
    "resnet50_qdq": functools.partial(_classifier, "resnet50.a1_in1k"),
    "mobilenetv2_qdq": functools.partial(_classifier, "mobilenetv2_100.ra_in1k"),
    "smollm2_int4_prefill": functools.partial(_smollm2, 0, 64),
    "smollm2_int4_decode": functools.partial(_smollm2, 128, 1),
}


def write(name: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with torch.no_grad():
        cases, expected = MODELS[name](folder)
    save_file(
        {key: np.stack([case[key] for case in cases]) for key in cases[0]}, folder / files.INPUTS
    )
    save_file({"first": np.stack(expected)}, folder / files.EXPECTED)

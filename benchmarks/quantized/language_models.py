"""The language models, their text, and each contender's file of them."""

import pydoc_data.topics
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

SMALL, LARGE = "smollm2_135m", "llama_1b"
HUB_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRIT, LLAMA_CPP, GENAI = "frit", "llama_cpp", "onnxruntime_genai"


def load(name: str, has_weights: bool = True) -> Any:
    if name == SMALL and has_weights:
        return transformers.AutoModelForCausalLM.from_pretrained(HUB_NAME, dtype=torch.float32)
    config = transformers.AutoConfig.from_pretrained(HUB_NAME)
    if name == LARGE:
        # The sizes of Llama 3.2 1B.
        config.update({"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16})
        config.update({"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256})
        config.initializer_range = 0.02
    torch.manual_seed(0)
    with torch.device("cpu" if has_weights else "meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def passages(count: int, length: int) -> torch.Tensor:
    """Tokens from all over Python's reference manual, which every installation has."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(HUB_NAME).encode(text))
    return tokens.unfold(0, length, len(tokens) // count)[:count].contiguous()


def path_of(folder: Path, name: str, width: str, contender: str) -> Path:
    return folder / f"{name}_{width}{ {FRIT: '.fritx', LLAMA_CPP: '.gguf', GENAI: ''}[contender] }"


def write_onnx(model: Any, width: str, target: Path, *options: str) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as saved:
        model.save_pretrained(saved)
        transformers.AutoTokenizer.from_pretrained(HUB_NAME).save_pretrained(saved)
        built = f"{saved}/built"
        sys.argv = ["builder", "-i", saved, "-o", built, "-c", saved, "-p", width, "-e", "cpu"]
        sys.argv += ["--extra_options", "accuracy_level=4", "hf_token=false", *options]
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
        Path(built).rename(target)


def write(name: str, width: str, contender: str, target: Path) -> None:
    model = load(name)
    if contender == GENAI:
        write_onnx(model, width, target, "prune_lm_head=true")
    elif contender == LLAMA_CPP:
        from benchmarks.quantized import gguf_file

        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            gguf_file.write_f16(model, wide := Path(scratch, "f16.gguf"))
            gguf_file.quantize(wide, narrow := Path(scratch, "narrow.gguf"), width)
            narrow.rename(target)
    else:
        import frit.transformers

        frit.transformers.compile(model, None if width == "f32" else width).save(target)

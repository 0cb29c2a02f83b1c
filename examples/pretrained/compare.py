"""Runs pretrained models with Frit and compares the results with PyTorch eager."""

import argparse
import subprocess
import sys
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

Example = tuple[nn.Module, dict[str, Tensor]]
Tensors = dict[str, Tensor]
TOLERANCE = 1e-4
SENTENCES = ["A compiler turns a model into fast code.", "Short sentences are padded."]


def resnet18() -> Example:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    return model, {"x": torch.randn(1, 3, 224, 224, generator=torch.manual_seed(0))}


def minilm() -> Example:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return AutoModel.from_pretrained(name), dict(tokens)


def gpt2() -> Example:
    name = "openai-community/gpt2"
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    # torch.export cannot return the key-value cache object.
    model = AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return model, {"input_ids": tokens["input_ids"]}


EXAMPLES = {"resnet18": resnet18, "minilm": minilm, "gpt2": gpt2}


def export(model: nn.Module, inputs: Tensors, directory: Path) -> None:
    """Writes the model, its inputs and eager's outputs. Frit knows tensors by the graph's names."""
    program = torch.export.export(model.eval(), args=(), kwargs=inputs)
    with torch.no_grad():
        outputs = [output.contiguous() for output in tree_leaves(model(**inputs))]
    expected = dict(zip(program.graph_signature.user_outputs, outputs, strict=True))
    directory.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, directory / "model.pt2")
    save_file(inputs, directory / "inputs.safetensors")
    save_file(expected, directory / "expected.safetensors")


def run_frit(frit: Path, directory: Path) -> Tensors:
    outputs = directory / "outputs.safetensors"
    flags = [f"--inputs={directory / 'inputs.safetensors'}", f"--outputs={outputs}"]
    subprocess.run([frit, "run", directory / "model.pt2", *flags], check=True)
    return load_file(outputs)


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual - expected).abs().max() / expected.abs().max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where the exported models go")
    parser.add_argument("--models", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    parser.add_argument("--frit", type=Path, default=Path("bazel-bin/tools/frit"))
    parser.add_argument("--export-only", action="store_true", help="do not run Frit")
    arguments = parser.parse_args()
    if not arguments.export_only and not arguments.frit.is_file():
        parser.error(f"{arguments.frit} does not exist; run ./bazelw build //tools:frit")

    all_match = True
    for name in arguments.models:
        directory = arguments.directory / name
        export(*EXAMPLES[name](), directory)
        if arguments.export_only:
            continue
        actual = run_frit(arguments.frit.resolve(), directory)
        for output, expected in load_file(directory / "expected.safetensors").items():
            error = relative_error(actual[output], expected)
            matches = error <= TOLERANCE
            print(f"{name} {output}: error {error:.1e}, {'matches' if matches else 'DIFFERS'}")
            all_match &= matches
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())

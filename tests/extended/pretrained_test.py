"""Pretrained models from the Hugging Face Hub. Run with -s to see the XPU's errors."""

import re
import subprocess
import sys

import frit
import frit.transformers
import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import torch
import torchvision
import transformers
from torch.utils._pytree import tree_leaves

from examples.pretrained import compare


def test_the_hubs_onnx_minilm_matches_onnx_runtime():
    name = "Xenova/all-MiniLM-L6-v2"
    path = huggingface_hub.hf_hub_download(name, "onnx/model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model, session = frit.compile(path), onnxruntime.InferenceSession(path)
    for sentences in (compare.SENTENCES, ["One."]):
        inputs = dict(tokenizer(sentences, padding=True, return_tensors="np"))
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(
            model(**inputs), expected, atol=1e-4 * abs(expected).max(), rtol=0
        )


def test_check_tells_a_quantisers_flipped_roundings_from_a_fault(tmp_path):
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [8 * f"{sentence} " for sentence in compare.SENTENCES]
    inputs = tokenizer(texts, padding=True, return_tensors="np")
    safetensors.numpy.save_file(dict(inputs), tmp_path / "in.safetensors")
    command = ["tests/check/frit_planted", "check", path, f"--inputs={tmp_path}/in.safetensors"]
    healthy = subprocess.run(command, capture_output=True, text=True)
    assert healthy.returncode == 0 and "magnifies" in healthy.stderr, healthy.stderr
    command.append("--enable_passes=ScaleBeforeRounding")
    planted = subprocess.run(command, capture_output=True, text=True)
    assert "pass ScaleBeforeRounding diverges" in planted.stderr


def test_gpt2_generates_transformers_greedy_tokens():
    command = [sys.executable, "-m", "examples.generate.generate", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "the same tokens" in done.stderr, done.stderr


def mobilenet_v2():
    """Random weights, with statistics that keep the activations' scale."""
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return model, {"x": torch.randn(1, 3, 224, 224)}


@pytest.mark.parametrize("build", [compare.resnet18, compare.minilm, mobilenet_v2])
def test_the_xpu_fuses_every_weight_and_keeps_its_accuracy(build):
    model, inputs = build()
    program = torch.export.export(model.eval(), (), inputs)
    text = frit.ir(program, "xpu")
    layers = [m for m in model.modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv2d)]
    calls = re.findall(r'%(\S+): \S+, %\S+: \S+ = custom_call\(api="xpu_(?:fc|conv2d)"(.*)', text)
    assert len(calls) == len(layers)
    made = {name for name, _ in calls}
    for _, arguments in calls:
        for operand, name in re.findall(r" (x|branch)=%([^,)]+)", arguments):
            assert name not in made or f" {operand}_max=" in arguments

    expected = tree_leaves(model(**inputs))
    for arch in ("int16", "int8"):
        linked, unlinked = (
            list(frit.compile(program, "xpu", arch=arch, disable_passes=off).run(inputs).values())
            for off in ("", "link_xpu_op_max_pass")
        )
        assert all(map(torch.equal, linked, unlinked))
        error = max(map(compare.relative_error, linked, (x.detach() for x in expected)))
        print(f"\n{build.__name__}: {len(calls)} fused ops, {arch} error {error:.1e}")
        assert arch == "int8" or error < 1e-2


@pytest.mark.parametrize(
    ("name", "kind", "text"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", "The best way to learn a language is"),
        ("google-t5/t5-small", "Seq2SeqLM", "translate English to German: The house is wonderful."),
        ("openai/whisper-tiny", "SpeechSeq2Seq", None),
    ],
)
def test_generate_gives_transformers_greedy_tokens(name, kind, text):
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32)
    if text:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    else:
        torch.manual_seed(0)
        inputs = {"input_features": 0.3 * torch.randn(1, 80, 3000)}
    settings = {"min_new_tokens": 30, "max_new_tokens": 30, "do_sample": False}
    expected = model.generate(**inputs, **settings)
    assert torch.equal(frit.transformers.compile(model).generate(**inputs, **settings), expected)

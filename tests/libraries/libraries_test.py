"""What the default CPU pipeline hands to its matmul and convolution libraries."""

import collections
import json
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.harness import Exported, assert_close, export, frit

FP16 = "--enable_passes=LinearReluDynamicFp16UnpackedWeight,LinearDynamicFp16UnpackedWeight"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def op_counts(model: Exported, *flags: str) -> collections.Counter[str]:
    """A custom call counts under its original op and under its API."""
    result = frit("opt", model.path, *flags)
    assert result.returncode == 0, result.stderr
    return collections.Counter(re.findall(r'(?:= |api="|original_op=")([\w.]+)', result.stdout))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(48, 48) for _ in range(4))

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (3, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        heads = functional.scaled_dot_product_attention(q, k, v)
        return functional.gelu(self.out(heads.transpose(1, 2).flatten(2)) + x)


def test_causal_attention_stores_no_mask(tmp_path):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    model = export(attend, (torch.randn(1, 2, 700, 8),), tmp_path)
    model.check(targets=["cpu"])
    report = json.loads(frit("bench", model.path, "--seconds=0", "--json", "--threads=1").stdout)
    assert report["arena_bytes"] + report["constant_bytes"] < 700 * 700


@pytest.mark.parametrize("batch", [1, 2])
def test_attention_is_three_calls_and_no_copy(batch, tmp_path):
    model = export(Attention(), (torch.randn(batch, 11, 48),), tmp_path)
    for form in (model, model.decomposed()):
        form.check(targets=["cpu"])
        counts = op_counts(form)
        assert counts["cublas_gemm"] + counts["cublas_matmul"] == 2
        assert counts["attention"] == 1
        assert counts["transpose"] == counts["slice"] == 0
    assert op_counts(model)["erf"] == 0
    assert op_counts(model, "--pipeline=training")["cublas_gemm"] == 2
    model.check("--pipeline=training", targets=["cpu"])


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.dense = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU6())
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)

    def forward(self, x):
        x = self.stem(x)
        return torch.relu(self.depthwise(self.dense(x)) + x).mean((2, 3))


@pytest.mark.parametrize(
    ("flags", "direct", "winograd"),
    [
        ([], 2, 1),
        (["--disable_passes=WinogradConvolution"], 3, 0),
        (["--disable_passes=ChannelsLast"], 3, 0),
        (["--pipeline=training"], 3, 0),
        (["--cinn_custom_call_deny_ops=depthwise_conv2d"], 1, 1),
        (["--cinn_custom_call_deny_ops=conv2d"], 0, 0),
    ],
)
def test_convolutions_follow_the_flags(flags, direct, winograd, tmp_path):
    x = torch.randn(2, 3, 42, 38)
    x[1, 0, 5, 5] = torch.nan
    model = export(Residual().eval(), (x,), tmp_path)
    counts = op_counts(model, *flags)
    assert (counts["onednn_convolution"], counts["winograd_convolution"]) == (direct, winograd)
    model.check(*flags, targets=["cpu"])


def test_fp16_linears_match_pytorch_in_half_the_memory(tmp_path):
    first, second = nn.Linear(300, 512), nn.Linear(512, 256, bias=False)
    # Past f16's range, a tie between two f16 values, and a bias that f16 would round.
    first.weight.data[0, :3] = torch.tensor([1e6, -1e6, 1 + 2**-11])
    first.bias.data[1] = 1000.1
    x = torch.randn(3, 300)
    x[:, :2] *= 1e-5
    model = export(nn.Sequential(first, nn.ReLU(), second), (x,), tmp_path)

    # PyTorch clamps the weight in place.
    quantized = torch.ops.quantized
    packed = [quantized.linear_prepack_fp16(f.weight.data.clone(), f.bias) for f in (first, second)]
    hidden = quantized.linear_relu_dynamic_fp16(x, packed[0])
    expected = quantized.linear_dynamic_fp16(hidden, packed[1])
    for flags in ([], ["--pipeline=training"], ["--nocinn_use_custom_call"]):
        (actual,) = model.run(FP16, *flags).values()
        assert_close(actual, expected)

    assert op_counts(model, FP16)["packed_gemm_f16"] == 2
    report = json.loads(frit("bench", model.path, FP16, "--json", "--seconds=0").stdout)
    assert report["constant_bytes"] < 0.51 * report["weight_bytes"]

"""Files from ONNX Runtime's own quantisers, and its fused ops, against its results."""

import frit
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from torch import nn

from tests.onnx.support import RANDOM, check, export, floats, refusal, save


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(
            nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.ReLU6(), nn.Conv2d(32, 32, 1)
        )
        self.side, self.head = nn.Conv2d(32, 8, 1), nn.Linear(40, 10)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.body(x)
        x = torch.cat([x, self.side(x).sigmoid()], 1)
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def run(path, inputs):
    """Unoptimised, ONNX Runtime computes a QDQ file as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def expect_as_close_as_onnxruntime(path, wide, inputs):
    exact, theirs = run(wide, inputs), run(path, inputs)
    ours = next(iter(frit.compile(path).run(inputs).values()))
    assert np.linalg.norm(ours - theirs) < 0.5 * np.linalg.norm(theirs - exact)


def size_of_compiled(path):
    frit.compile(path).save(saved := path.with_suffix(".fritx"))
    return saved.stat().st_size


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QDQ", "QUInt8", True), ("QDQ", "QInt8", False), ("QOperator", "QUInt8", True)],
)
def test_static_quantisation(form, activations, per_channel, tmp_path):
    torch.manual_seed(0)
    inputs = {"x": floats(8, 3, 16, 16)}
    wide = export(Images(), (torch.tensor(inputs["x"]),), tmp_path / "f32.onnx", input_names=["x"])

    class Reader(quantization.CalibrationDataReader):
        left = iter([inputs])

        def get_next(self):
            return next(self.left, None)

    # With 7 bits, ONNX Runtime's own kernels cannot saturate.
    quantization.quantize_static(
        wide,
        path := tmp_path / "model.onnx",
        Reader(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,
    )
    expect_as_close_as_onnxruntime(path, wide, inputs)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.head = nn.Conv1d(6, 16, 3), nn.LSTM(16, 24), nn.Linear(24, 9)

    def forward(self, x):
        return self.head(self.lstm(self.conv(x).permute(2, 0, 1))[0])


def test_dynamic_quantisation(tmp_path):
    torch.manual_seed(0)
    inputs = {"x": floats(2, 6, 7)}
    wide = export(
        Sequences(), (torch.tensor(inputs["x"]),), tmp_path / "f32.onnx", input_names=["x"]
    )
    quantization.quantize_dynamic(
        wide,
        path := tmp_path / "model.onnx",
        weight_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    assert {"ConvInteger", "DynamicQuantizeLSTM", "MatMulInteger"} <= {
        node.op_type for node in onnx.load(path).graph.node
    }
    exact, theirs = run(wide, inputs), run(path, inputs)
    assert np.linalg.norm(frit.compile(path)(**inputs) - exact) < 1.2 * np.linalg.norm(
        theirs - exact
    )


@pytest.mark.parametrize(
    "options",
    [
        {"block_size": 32, "is_symmetric": True, "op_types_to_quantize": ("MatMul", "Gather")},
        {"block_size": 128, "op_types_to_quantize": ("MatMul", "Gather")},
        {"block_size": 16, "bits": 8},
        {"block_size": 32, "quant_format": quantization.QuantFormat.QDQ},
        {"block_size": 32, "is_symmetric": True, "accuracy_level": 4},
    ],
)
def test_blocks(options, tmp_path):
    weights = {"table": floats(40, 416), "w": floats(416, 601)}
    text = "g (int64[2,3] i) => (float[2,3,601] y) { x = Gather(table, i) y = MatMul(x, w) }"
    wide = save(tmp_path, text, 21, weights)
    quantizer = nbits.MatMulNBitsQuantizer(str(wide), **options)
    quantizer.process()
    onnx.save(quantizer.model.model, path := tmp_path / "narrow.onnx")
    expect_as_close_as_onnxruntime(path, wide, {"i": RANDOM.integers(0, 40, (2, 3))})
    assert size_of_compiled(path) < 1.3 * path.stat().st_size + 40_000


def fused(folder, call, inputs, outputs="y", weights=None):
    kinds = {"float32": "float", "int32": "int32", "int64": "int64"}
    ports = ", ".join(
        f"{kinds[x.dtype.name]}{list(x.shape) or ''} {name}" for name, x in inputs.items()
    )
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    return save(
        folder,
        f"g ({ports}) => ({results}) {{ {outputs} = com.microsoft.{call} }}",
        weights=weights,
    )


ANGLES = {"cos": np.cos(floats(16, 8)), "sin": np.sin(floats(16, 8))}


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", do_rotary=1",
        ", do_rotary=1, rotary_interleaved=1, scale=0.1",
        ", local_window_size=3",
    ],
)
@pytest.mark.parametrize(
    ("past", "tokens", "lengths"), [(0, 5, [5, 5]), (6, 1, [7, 4]), (4, 3, [7])]
)
def test_group_query_attention(attributes, past, tokens, lengths, tmp_path):
    batch = len(lengths)
    inputs = {
        "q": floats(batch, tokens, 64),
        "k": floats(batch, tokens, 32),
        "v": floats(batch, tokens, 32),
    }
    inputs |= {"pk": floats(batch, 2, past, 16), "pv": floats(batch, 2, past, 16)}
    inputs |= {"last": np.array(lengths, np.int32) - 1, "total": np.array(past + tokens, np.int32)}
    rotates = "rotary" in attributes
    names = ", ".join([*inputs, *ANGLES] if rotates else inputs)
    call = f"GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>({names})"
    path = fused(tmp_path, call, inputs, "y, keys, values", ANGLES if rotates else None)
    ours, theirs = (
        frit.compile(path)(**inputs),
        onnxruntime.InferenceSession(path).run(None, inputs),
    )
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-4)
    for index in (1, 2):
        for row, length in enumerate(lengths):
            np.testing.assert_allclose(
                ours[index][row, :, :length], theirs[index][row, :, :length], atol=1e-4
            )


PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
X = {"x": floats(2, 5, 32)}
QKV = X | {"k": floats(2, 5, 32), "v": floats(2, 5, 32)}
PROJECTION = {"w": floats(32, 96) / 6, "b": floats(96)}


@pytest.mark.parametrize(
    ("call", "inputs", "weights"),
    [
        ("Attention<num_heads=2>(x, w, b, m)", X | {"m": PADDING}, PROJECTION),
        ("Attention<num_heads=2>(x, w, b, m)", X | {"m": PADDING.sum(1, np.int32)}, PROJECTION),
        ("Attention<num_heads=4, unidirectional=1>(x, w, b)", X, PROJECTION),
        ("MultiHeadAttention<num_heads=2>(x, k, v, b, m)", QKV | {"m": PADDING}, {"b": floats(96)}),
        (
            'MultiHeadAttention<num_heads=2, scale=0.3>(x, k, v, "", "", a)',
            QKV | {"a": floats(1, 2, 5, 5)},
            None,
        ),
        ("MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v)", QKV, None),
        ("RotaryEmbedding(x, p, cos, sin)", X | {"p": RANDOM.integers(0, 16, (2, 5))}, ANGLES),
        ("RotaryEmbedding<interleaved=1>(x, p, cos, sin)", X | {"p": np.array([3])}, ANGLES),
        (
            "DynamicQuantizeMatMul(x, w, s)",
            X,
            {"w": RANDOM.integers(-64, 64, (32, 9), np.int8), "s": abs(floats(9))},
        ),
    ],
)
def test_a_fused_op(call, inputs, weights, tmp_path):
    check(fused(tmp_path, call, inputs, weights=weights), inputs)


def test_embed_layer_normalization(tmp_path):
    weights = {"words": floats(7, 8), "places": floats(9, 8), "segments": floats(2, 8)}
    weights |= {"g": floats(8), "b": floats(8)}
    inputs = {"i": PADDING * 3, "s": 1 - PADDING, "m": PADDING}
    text = f"""g (int32[2,5] i, int32[2,5] s, int32[2,5] m) => (float[] y, int32[] lengths) {{
        y, lengths = com.microsoft.EmbedLayerNormalization(i, s, {", ".join(weights)}, m) }}"""
    check(save(tmp_path, text, weights=weights), inputs)


def test_blocks_of_the_wrong_size_are_refused(tmp_path):
    weights = {"w": np.zeros((4, 1, 15), np.uint8), "s": floats(4)}
    path = fused(
        tmp_path, "MatMulNBits<K=32, N=4, bits=4, block_size=32>(x, w, s)", X, weights=weights
    )
    assert "MatMulNBits" in refusal(path, **X)


def test_a_merged_decoders_branches_share_a_narrow_weight(tmp_path):
    product = "com.microsoft.MatMulNBits<K=512, N=512, bits=4, block_size=32>"
    text = f"""g (float[1,512] x, bool[1] use_cache_branch) => (float[1,512] y) {{
        y = If<then_branch = a () => (float[1,512] p) {{ n = Neg(x) p = {product}(n, w, s) }},
               else_branch = b () => (float[1,512] q) {{ q = {product}(x, w, s) }}
        >(use_cache_branch) }}"""
    path = save(
        tmp_path,
        text,
        weights={"w": RANDOM.integers(0, 256, (512, 16, 16), np.uint8), "s": floats(512 * 16)},
    )
    check(
        path,
        *({"x": floats(1, 512), "use_cache_branch": np.array([flag])} for flag in (True, False)),
    )
    assert size_of_compiled(path) < 0.8 * 512 * 512

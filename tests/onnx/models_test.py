"""Whole ONNX models, against ONNX Runtime, and the files that must be refused."""

import frit
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from frit import onnx_backend

from tests.onnx.support import RANDOM, check, export, floats, refusal, save


@pytest.mark.parametrize("opset", [9, 11, 17])
def test_a_network_of_convolutions_with_a_symbolic_batch(tmp_path, opset):
    nn = torch.nn
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU6(), nn.MaxPool2d(3, 2, 1, ceil_mode=opset > 9)),
        *(nn.Upsample(scale_factor=2.5, mode="bilinear"), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1)),
        *(nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5), nn.Softmax(1)),
    )
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    path = export(net, (torch.randn(2, 3, 16, 18),), tmp_path / "net.onnx", **axes)
    check(path, {"x": floats(1, 3, 16, 18)}, {"x": floats(3, 3, 16, 18)})


class Medley(torch.nn.Module):
    """Ops that PyTorch writes differently as the opset rises."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.LayerNorm(12)
        self.linear, self.gru = torch.nn.Linear(12, 6), torch.nn.GRU(6, 3, bidirectional=True)

    def forward(self, x):
        nn = torch.nn.functional
        y = nn.leaky_relu(self.conv(x))
        y = nn.interpolate(y, (12, 12)) + nn.interpolate(y, (12, 12), mode="bilinear")
        y = nn.avg_pool2d(nn.pad(y, (1, 1, 0, 2), mode="reflect"), 3, 1).clamp(-0.2, 0.4)
        z = self.linear(self.norm(y[0, 1:, :5]))
        a, b = self.gru(z, z[:2, :, :3])[0].split([2, 4], 2)
        return y.softmax(3).sum((0, 2)), a.unsqueeze(1).log_softmax(3), b.topk(2)[0], z.mean(1)


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11, 12, 13, 20])
def test_pytorchs_exports_at_each_opset(tmp_path, opset):
    options = {"input_names": ["x"], "opset_version": opset}
    path = export(Medley(), (torch.randn(1, 3, 6, 6),), tmp_path / "net.onnx", **options)
    check(path, {"x": floats(1, 3, 6, 6)})


def test_an_export_with_an_op_that_onnx_withdrew(tmp_path):
    net, x = torch.nn.GRU(4, 3), torch.randn(5, 2, 4)
    path = export(net, (x,), tmp_path / "net.onnx", opset_version=8)
    assert "ConstantFill" in {node.op_type for node in onnx.load(path).graph.node}
    torch.testing.assert_close(frit.compile(path)(x), net(x))


class Fusable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.image = nn.Sequential(
            *(nn.Conv2d(2, 4, 3), nn.ReLU6(), nn.Conv2d(4, 4, 1), nn.SiLU(), nn.Flatten()),
            *(nn.Linear(16, 24), nn.LeakyReLU(0.3), nn.LayerNorm(24)),
        )
        self.mlp = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
        self.norm, self.weight = nn.LayerNorm(8), nn.Parameter(torch.randn(8))

    def forward(self, x):
        y = self.image(x).view(2, 3, 8)
        y = self.norm(y + self.mlp(y))
        y = y / (y.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt() * self.weight
        return torch.nn.functional.gelu(y @ y.transpose(1, 2) / 4)


@pytest.mark.parametrize("opset", [12, 17])
def test_a_model_that_onnx_runtime_optimised(tmp_path, opset):
    names = {"input_names": ["x"], "opset_version": opset}
    path = export(Fusable(), (torch.randn(2, 2, 4, 4),), tmp_path / "net.onnx", **names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    ops = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert ops >= {"LayerNormalization", "FusedConv", "FusedGemm", "FusedMatMul", "Gelu"}
    check(tmp_path / "fused.onnx", {"x": floats(2, 2, 4, 4)})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization<axis=1>(x, w2, w2)",
        "y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, w)",
        "y = com.microsoft.BiasGelu(x, w)",
        "y = com.microsoft.FastGelu(x, w)",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.FusedMatMul<transA=1, transBatchB=1, alpha=0.5>(x, x)",
        "n, , , s = com.microsoft.SkipLayerNormalization(x, x, w, v, w) y = Sub(n, s)",
        "n, , , s = com.microsoft.SkipSimplifiedLayerNormalization(x, x, w, v) y = Sub(n, s)",
    ],
)
def test_onnx_runtimes_own_ops(tmp_path, nodes):
    weights = {"w": floats(3), "v": floats(3), "w2": floats(3, 3)}
    text = f"g (float[3,3,3] x) => (float[3,3,3] y) {{ {nodes} }}"
    check(save(tmp_path, text, 12, weights), {"x": floats(3, 3, 3)})


def test_an_encoder_has_its_shape_arithmetic_folded(tmp_path):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
            self.bert = transformers.BertModel(
                transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
            )

        def forward(self, ids):
            return self.bert(ids).last_hidden_state

    axes = {"input_names": ["ids"], "dynamic_axes": {"ids": {0: "batch", 1: "length"}}}
    path = export(Encoder(), (torch.randint(50, (2, 5)),), tmp_path / "bert.onnx", **axes)
    calls = [{"ids": RANDOM.integers(50, size=shape)} for shape in [(1, 7), (3, 4), (1, 7)]]
    assert check(path, *calls).compilations == 1
    assert "concat" not in frit.ir(path, inputs=calls[0])


@pytest.mark.parametrize("op, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_run_both_ways_over_uneven_sequences(tmp_path, op, gates):
    weights = {
        "w": floats(2, 3 * gates, 4),
        "r": floats(2, 3 * gates, 3),
        "b": floats(2, 6 * gates),
    }
    text = f"""g (float[5,2,4] x, int32[2] n, float[2,2,3] h)
        => (float[5,2,2,3] y, float[2,2,3] last) {{
        y, last = {op}<hidden_size=3, direction="bidirectional", clip=2.0>(x, w, r, b, n, h)
    }}"""
    inputs = {"x": floats(5, 2, 4), "n": np.array([5, 2], np.int32), "h": floats(2, 2, 3)}
    check(save(tmp_path, text, weights=weights), inputs)


def test_control_flow_is_left_to_run_time_where_shapes_allow(tmp_path):
    text = """g (float[3] x, int64 turns, bool flip) => (float[3] y) {
        start = Constant<value = bool {1}>()
        grown = Loop(turns, start, x)
          <body = b (int64 i, bool c, float[3] v) => (bool more, float[3] next) {
            next = Add(v, x)
            size = ReduceL1<keepdims=0>(next)
            limit = Constant<value_float=30.0>()
            more = Less(size, limit)
        }>
        y = If(flip) <then_branch = t () => (float[3] a) { a = Neg(grown) },
                      else_branch = e () => (float[3] b) { b = Mul(grown, x) }>
    }"""
    x = np.array([1, -2, 3], np.float32)
    calls = [{"x": x, "turns": np.array(n), "flip": np.array(n > 1)} for n in (0, 2, 50)]
    assert check(save(tmp_path, text), *calls).compilations == 1


def test_an_input_that_decides_a_shape_is_specialised_on(tmp_path):
    text = """g (float[6] x, int64[2] shape, int64 turns) => (float[?,?] y, float[?,6] all) {
        y = Reshape(x, shape)
        last, all = Loop(turns, , x)
          <body = b (int64 i, bool c, float[6] v) => (bool d, float[6] n, float[6] s) {
            d = Identity(c)
            n = Add(v, v)
            s = Neg(v)
        }>
    }"""
    cases = [([2, 3], 2), ([3, -1], 2), ([2, 3], 2), ([2, 3], 0)]
    calls = [{"x": floats(6), "shape": np.array(s), "turns": np.array(n)} for s, n in cases]
    model = check(save(tmp_path, text), *calls)
    assert model.compilations == 3
    model.save(tmp_path / "model.fritx", **calls[0])
    with pytest.raises(frit.Error, match=r"input 'shape' must be \[2, 3\]"):
        frit.load(tmp_path / "model.fritx").run(calls[1])


def test_functions_take_attributes_and_call_each_other(tmp_path):
    text = """g (float[4] x) => (float[4] y) { t = own.Twice<slope=0.25>(x) y = own.Leak(t) }
        <domain: "own", opset_import: ["": 18]>
        Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Twice <slope> (a) => (c) { b = own.Leak<slope: float = @slope>(a) c = Add(b, b) }"""
    x = np.array([-8, -4, 0, 1], np.float32)
    assert frit.compile(save(tmp_path, text))(x).tolist() == [-2, -1, 0, 2]


def test_a_function_has_its_own_opset(tmp_path):
    text = """g (float[2,3,4] x) => (float[2,3,4] y) { y = own.Spread(x) }
        <domain: "own", opset_import: ["": %d]>
        Spread (a) => (c) { b = Clip(a) c = Softmax<axis=1>(b) }"""
    check(save(tmp_path, text % 11, 11), {"x": floats(2, 3, 4)})
    assert "opset, 99, is newer" in refusal(save(tmp_path, text % 99))


@pytest.mark.parametrize("opset", [9, 18])
def test_an_initializer_is_the_default_of_an_input(tmp_path, opset):
    text = """g (float[4] x, float[4] w, int64[2] shape) => (float[?,?] y) {
        p = Mul(x, w) q = Add(p, b) y = Reshape(q, shape) }"""
    weights = {"w": floats(4), "b": floats(4), "shape": np.int64([2, 2])}
    x, w = floats(4), floats(4)
    given = [{}, {"w": w}, {"shape": np.int64([1, 4])}, {"shape": np.int64([4, 1])}, {"w": x}, {}]
    model = check(save(tmp_path, text, opset, weights), *({"x": x, **more} for more in given))
    assert model.input_names == ("x",) and model.compilations == 4
    np.testing.assert_allclose(model(x, w=w).ravel(), x * w + weights["b"], 1e-6)
    model.save(tmp_path / "model.fritx", x, w=w)
    np.testing.assert_array_equal(frit.load(tmp_path / "model.fritx")(x, w), model(x, w=w))
    with pytest.raises(frit.Error, match="no input is named 'b'"):
        model(x, b=w)
    with pytest.raises(frit.Error, match="input 'x' is missing"):
        model(w=w)


def test_a_constant_may_be_sparse(tmp_path):
    values, positions = (onnx.numpy_helper.from_array(x) for x in (floats(2), np.int64([1, 4])))
    sparse = onnx.helper.make_sparse_tensor(values, positions, [2, 3])
    node = onnx.helper.make_node("Constant", [], ["y"], sparse_value=sparse)
    (y,) = onnx_backend.run_node(node, [], opset_version=11)
    assert y.ravel()[[1, 4]].tolist() == onnx.numpy_helper.to_array(values).tolist()
    assert y.shape == (2, 3) and np.count_nonzero(y) == 2


PRODUCT = "g (float[2,40] x) => (float[2,30] y) { y = MatMul(x, w) }"
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.mark.parametrize("opset", [9, 18])
def test_weights_may_be_external_and_replaced(tmp_path, opset):
    path = save(tmp_path, PRODUCT, opset, {"w": floats(40, 30)}, **EXTERNAL)
    check(path, {"x": floats(2, 40)})
    assert not frit.compile(path, weights={"w": np.zeros((40, 30), np.float32)})(
        floats(2, 40)
    ).any()


@pytest.mark.parametrize(
    "key, value, cause",
    [
        ("location", "../secret.bin", "outside the model's folder"),
        ("location", "{root}/secret.bin", "outside the model's folder"),
        ("location", "link.bin", "outside the model's folder"),
        ("location", "absent.bin", "No such file"),
        ("offset", "8", "truncated"),
        ("length", "8", "takes 4800 bytes, not 8"),
        ("offset", "-4", "offset is '-4'"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, key, value, cause):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "secret.bin").write_bytes(bytes(4800))
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    path = save(folder, PRODUCT, weights={"w": floats(40, 30)}, **EXTERNAL)
    model = onnx.load(path, load_external_data=False)
    entries = model.graph.initializer[0].external_data
    next(entry for entry in entries if entry.key == key).value = value.format(root=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert cause in refusal(path)


@pytest.mark.parametrize(
    "body, causes",
    [
        (
            "{ a = own.Thing(x) b = own.Thing(a) y = ImageDecoder(b) }",
            ["ImageDecoder at", "'a', the node that makes 'b'"],
        ),
        ("{ y = Neg(z) z = Neg(y) }", ["'z' is used before it is defined"]),
        ("{ y = Transpose<perm=[0,0]>(x) }", ["Transpose at the node that makes 'y'"]),
        ("{ y = Neg<colour=1>(x) }", ["colour"]),
        ("{ a = Constant<value_ints=[0]>() w = Unsqueeze(x, a) y = ConvTranspose(x, w) }", ["fit"]),
        ("{ s = ReduceSum(x) y = Range(s, s, s) }", ["depends on data that are not integers"]),
        (
            '{ y = own.F(x) } <domain: "own", opset_import: ["own": 1]>'
            "F (a) => (b) { b = own.F(a) }",
            ["nest more than"],
        ),
    ],
)
def test_a_bad_graph_is_refused(tmp_path, body, causes):
    message = refusal(save(tmp_path, f"g (float[2,2] x) => (float[2,2] y) {body}"))
    assert all(cause in message for cause in causes), message


@pytest.mark.parametrize(
    "body, cause",
    [
        ("y = MaxPool<kernel_shape=[1], strides=[0]>(x)", "strides"),
        ("y = Relu(absent)", "'absent' is used before"),
        ("y = Softmax<axis=7>(x)", "7"),
        ("y = Upsample(x)", "input size 1"),
        ("y, a, b, c, d = BatchNormalization(x, x, x, x, x)", "training form"),
        ("y = Round(x)", "not supported"),
    ],
)
def test_a_bad_node_of_an_old_opset_is_named(tmp_path, body, cause):
    message = refusal(save(tmp_path, f"g (float[1,1,4] x) => (float[1,1,4] y) {{ {body} }}", 9))
    assert "at the node that makes 'y'" in message and cause in message, message
    assert ".cc" not in message and ".h:" not in message


def test_a_bad_file_or_input_is_refused(tmp_path):
    path = save(tmp_path, "g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    assert "it must be f32[?,2], not f32[4,3]" in refusal(path, x=floats(4, 3))
    path.write_bytes(path.read_bytes()[:-20])
    assert "not a whole ONNX model" in refusal(path)
    assert "newer" in refusal(save(tmp_path, "g (float x) => (float y) { y = Neg(x) }", 99))


def test_the_backend_runs_a_lone_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(2)])
    assert outputs["y"].tolist() == outputs[0].tolist() == [1, 2]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")

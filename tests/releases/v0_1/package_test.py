"""A program against the Python package of release 0.1. It must keep passing as it is."""

import copy

import frit
import frit.onnx_backend
import numpy
import onnx
import pytest
import torch
from torch import nn

X = torch.linspace(-1, 1, 12).reshape(3, 4)
TEXT = """graph(%x: f32[2]):
  %w = parameter(names=["w"], value=f32[2]{3, 4})
  %product = aten.mul.Tensor(self=%x, other=%w)
  %y = aten.relu.default(self=%product)
  return (%y)"""


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.second(self.first(x).tanh())


class Loss(Net):
    def forward(self, x, y):
        return nn.functional.mse_loss(super().forward(x), y)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        return {"calls": self.calls * 1, "noise": torch.rand_like(x)}


@pytest.fixture
def text(tmp_path):
    (tmp_path / "model.frit").write_text(TEXT)
    return tmp_path / "model.frit"


def test_compile_takes_its_options(text):
    x = numpy.array([1, -2], numpy.float32)
    options = {"arch": "avx2", "threads": 1, "precision": "f32", "allow_tf32": False}
    options |= {"kernel_cache": False, "cache_size": 2, "disable_passes": "DenseMergePass"}
    model = frit.compile(str(text), "cpu", enable_passes=["EmptyPass"], **options)
    assert isinstance(model, frit.Model) and model.input_names == ("x",)
    assert model(x).tolist() == model(x=x).tolist() == model.run({"x": x})["y"].tolist() == [3, 0]
    assert frit.compile(model=text, target="xpu", weights={"w": x})(x).tolist() == [1, 4]
    fetched = frit.compile(text, "interpreter", fetch="product", passes=["Decomposer"])
    assert fetched(x).tolist() == [3, -8]


def test_exported_programs_and_files(tmp_path):
    net = Net()
    program = torch.export.export(net, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, tmp_path / "net.pt2")
    for source in (program, tmp_path / "net.pt2"):
        model = frit.compile(source)
        for x in (X, X[:2], X):
            torch.testing.assert_close(model(x), net(x))
        assert 1 <= model.compilations <= 2
    model.save(tmp_path / "net.fritx", X)
    torch.testing.assert_close(frit.load(tmp_path / "net.fritx", threads=1)(X), net(X))


def test_state_and_seeds():
    model = frit.compile(torch.export.export(Counter(), (X,)))
    model.seed(3)
    first, second = model(X), model(X)
    model.reset()
    model.seed(3)
    assert (first["calls"], second["calls"]) == (1, 2)
    torch.testing.assert_close(model(X), first)


@pytest.mark.parametrize(
    "optimizer, options, reference",
    [
        ("sgd", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}, torch.optim.SGD),
        ("adam", {"betas": (0.8, 0.9), "eps": 1e-6}, torch.optim.Adam),
        ("adamw", {}, torch.optim.AdamW),
    ],
)
def test_trainer(optimizer, options, reference, tmp_path):
    module, y = Loss(), torch.ones(3, 2)
    program = torch.export.export(copy.deepcopy(module), (X, y))
    eager = reference(module.second.parameters(), lr=0.1, **options)
    options = options | {"optimizer": optimizer, "lr": 0.1, "freeze": "first.*", "no_decay": ()}
    options |= {"accumulate": 1, "clip_norm": 1e3, "precision": "f32", "seed": 1, "threads": 1}
    trainer = frit.Trainer(program, "cpu", cache_size=1, **options)
    for rate in (0.1, 0.05):
        trainer.lr = eager.param_groups[0]["lr"] = rate
        module.zero_grad()
        loss = module(X, y)
        loss.backward()
        eager.step()
        assert trainer.step(X, y=y) == pytest.approx(loss.item(), rel=1e-4)
        trainer.save(tmp_path / "checkpoint.safetensors")
        trainer = frit.Trainer(program, resume=tmp_path / "checkpoint.safetensors", **options)
    assert trainer.steps == 2
    torch.testing.assert_close(trainer.state_dict(), dict(module.state_dict()))


def test_torch_compile():
    net = Net()
    options = {"strict": True, "target": "cpu", "arch": "", "precision": "f32", "threads": 1}
    compiled = torch.compile(net, backend="frit", options=options | {"allow_tf32": False})
    parameters = list(net.parameters())
    gradients = [torch.autograd.grad(f(X).sum(), parameters) for f in (compiled, net)]
    torch.testing.assert_close(*gradients)
    with torch.no_grad():
        frozen = torch.compile(net, backend="frit", options={"freeze": True})
        torch.testing.assert_close(frozen(X), net(X))


def test_onnx_backend():
    x = numpy.array([1, -2], numpy.float32)
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    ports = ([onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [2])] for n in "xy")
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", *ports), opset_imports=opsets
    )
    backend = frit.onnx_backend
    assert backend.supports_device("CPU")
    assert isinstance(backend.Backend.prepare(model, "CPU", threads=1), backend.BackendRep)
    assert backend.prepare(model).run({"x": x})["y"].tolist() == [1, 0]
    assert backend.run_model(model, [x])[0].tolist() == [1, 0]
    assert backend.run_node(node, [x], opset_version=17)[0].tolist() == [1, 0]


def test_inspection_and_errors(text, tmp_path):
    assert {"cpu", "interpreter", "xpu"} <= set(frit.targets())
    assert "OpFusionPass" in frit.passes("training", target="cpu")
    assert set(frit.passes(pipeline="inference")) <= set(frit.passes())
    assert "aten.relu" in frit.ir(text, passes=[], elide_above=None)
    assert "aten.relu" not in frit.ir(text, "cpu", fetch=["y"], disable_passes="DenseMergePass")
    assert frit.__version__ and issubclass(frit.FallbackWarning, Warning)
    assert issubclass(frit.UnsupportedError, frit.Error)
    with pytest.raises(frit.Error, match="absent"):
        frit.compile(tmp_path / "absent.onnx")

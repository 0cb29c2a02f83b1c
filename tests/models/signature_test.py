"""Weights, inputs and outputs, as the archive records them."""

import collections
import json
import re
import zipfile

import pytest
import torch

from tests import harness

INTERPRETER = "--target=interpreter"


class Stored(torch.nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.randn(6, 4)
        self.embed = torch.nn.Embedding(5, 4)
        self.head = torch.nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.whole = torch.nn.Parameter(whole)
        self.tail = torch.nn.Parameter(whole[2:])
        self.register_buffer("strided", whole[1:5, ::2].t())
        self.register_buffer("repeated", torch.randn(4).expand(3, 4), persistent=False)
        self.register_buffer("empty", torch.zeros(0, 4))
        self.register_buffer("flags", torch.tensor([True, False, True, True]))
        self.attribute = torch.randn(4).bfloat16()

    def forward(self, ids):
        x = self.embed(ids) * self.flags + self.attribute + self.repeated
        x = torch.cat([x @ self.tail, self.strided, self.empty, self.whole])
        return self.head(x * torch.tensor([1.0, 2, 3, 4]))


@pytest.fixture
def stored(tmp_path):
    return harness.export(Stored(), (torch.tensor([4, 0, 2]),), tmp_path)


def test_tied_strided_and_constant_weights(stored):
    stored.check()
    stored.decomposed().check()
    text = stored.text()
    assert '["embed.weight", "head.weight"]' in text


def test_an_archive_that_was_zipped_again(stored):
    with zipfile.ZipFile(stored.path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(stored.path, "w", method) as archive:
            for name, data in entries.items():
                archive.writestr(name, data)
        stored.check()


def test_weights_are_replaced_by_name(stored, tmp_path):
    new = {"head.weight": torch.randn(5, 4), "repeated": torch.randn(3, 4)}
    stored.module.head.weight.data = new["head.weight"]
    stored.module.repeated = new["repeated"]
    stored.check(f"--weights={harness.save_tensors(new, tmp_path / 'new.safetensors')}")

    for weights, cause in [
        ({"absent": torch.ones(1)}, "no weight named 'absent'"),
        ({"tail": torch.ones(4)}, "'tail' must be f32[4,4], not f32[4]"),
        ({"head.weight": torch.ones(5, 4), "embed.weight": torch.zeros(5, 4)}, "are tied"),
    ]:
        path = harness.save_tensors(weights, tmp_path / "bad.safetensors")
        assert cause in harness.refusal(stored.path, f"--weights={path}", inputs=stored.inputs())


Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


class Structured(torch.nn.Module):
    def forward(self, x, scale, mode, nothing, extra):
        y = x * scale + extra["bias"][0] if mode == "affine" else x
        return {"all": [y, None, 3, x, y], "range": Pair(y.min(), y.max())}


def test_constant_inputs_and_odd_outputs(tmp_path):
    x = torch.randn(3)
    example = x, 2, "affine", None, {"bias": [torch.randn(3)]}
    model = harness.export(Structured(), example, tmp_path)
    model.check()
    outputs = model.run(INTERPRETER)
    assert outputs.keys() == {"add", "output_2", "x", "add.1", "min_1", "max_1"}
    assert outputs["output_2"].item() == 3
    assert torch.equal(outputs["add.1"], outputs["add"])

    fetched = model.run(INTERPRETER, "--fetch=range.high,all.3,mul")
    assert torch.equal(fetched["range.high"], outputs["max_1"])
    assert torch.equal(fetched["all.3"], x)
    assert torch.equal(fetched["mul"], x * 2)

    assert (
        model.run(INTERPRETER, inputs=model.inputs() | {"scale": torch.tensor(2)}).keys()
        == outputs.keys()
    )
    other_scale = model.inputs() | {"scale": torch.tensor(5)}
    assert "'scale' must be 2" in harness.refusal(model.path, inputs=other_scale)


def test_an_unused_input_gets_a_warning(tmp_path):
    class Loss(torch.nn.Module):
        def forward(self, ids, labels):
            return ids + labels

    ids = torch.arange(3)
    for example, warns in [((ids, ids), True), ((ids, ids.clone()), False)]:
        result = harness.frit("run", harness.export(Loss(), example, tmp_path).path, INTERPRETER)
        assert result.returncode == 0
        assert ("is unused" in result.stderr) == warns


def test_missing_and_wrong_inputs(stored):
    for inputs, cause in [
        ({"idz": torch.arange(3)}, "'ids'"),
        ({"ids": torch.arange(4)}, "input 'ids' must be i64[3], not i64[4]"),
        ({"ids": torch.zeros(3)}, "input 'ids' must be i64[3], not f32[3]"),
        ({"ids": torch.tensor([0, 1, 5])}, "out of range"),
    ]:
        assert cause in harness.refusal(stored.path, inputs=inputs)


def test_a_report_names_each_kernel_by_its_layer(tmp_path):
    block = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Softmax(1))
    model = torch.nn.Sequential(collections.OrderedDict(block=block, head=torch.nn.Linear(8, 3)))
    path = harness.export(model, (torch.randn(4, 8),), tmp_path).path
    assert harness.frit("report", path, f"--output={tmp_path}/r.html").returncode == 0
    data = json.loads(re.search(r'id="data">(.*)</script>', (tmp_path / "r.html").read_text())[1])
    layers = [group["layers"] for group in data["groups"] if group.get("ms")]
    assert layers == [["block.0"], ["block.1"], ["head"]]


def test_a_decomposed_batch_norm_trains_in_halves(tmp_path):
    norm, x = torch.nn.BatchNorm1d(3).bfloat16(), torch.randn(8, 3).bfloat16()
    harness.export(norm, (x,), tmp_path).decomposed().check()

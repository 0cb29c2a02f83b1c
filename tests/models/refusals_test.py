"""Files and models that cannot be imported get exit status 1 and the cause."""

import inspect
import json
import re
import zipfile

import pytest
import torch

from tests import harness

MODEL = "models/model.json"
CONFIG = "data/weights/model_weights_config.json"
WEIGHT = "data/weights/weight_0"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    return harness.export(torch.nn.Linear(3, 2), (torch.randn(4, 3),), folder).path


def replace(old, new):
    return lambda data: data.replace(old.encode(), new.encode())


def edit(path, value):
    """Sets one field of a JSON entry."""

    def apply(data):
        root = parent = json.loads(data)
        *steps, last = [int(step) if step.isdigit() else step for step in path.split("/")]
        for step in steps:
            parent = parent[step]
        parent[last] = value
        return json.dumps(root)

    return apply


GRAPH = "graph_module/graph"
META = "config/weight/tensor_meta"
DAMAGE = [
    ("archive_version", lambda _: "1", "version, 1, is newer"),
    ("archive_format", lambda _: None, "not a torch.export archive"),
    ("byteorder", lambda _: "big", "big-endian"),
    ("data/weights/model.pt", lambda _: "pickle", "pickled weights"),
    (MODEL, lambda _: None, "holds no exported program"),
    (MODEL, lambda data: data[:100], "model.json: the JSON is malformed"),
    (MODEL, lambda _: "[" * 1_000_000, "nests deeper"),
    (MODEL, edit("schema_version/major", 9), "is newer than version 8"),
    (MODEL, edit(f"{GRAPH}/nodes", 5), "expected an array"),
    (MODEL, edit(f"{GRAPH}/nodes/0/inputs", []), "'input' is missing"),
    (MODEL, edit(f"{GRAPH}/nodes/0/inputs/0/arg/as_tensor/name", "q"), "'q' is used before"),
    (MODEL, edit(f"{GRAPH}/tensor_values/linear/dtype", 8), "but the file records f64[4,2]"),
    (MODEL, edit(f"{GRAPH}/tensor_values/linear/sizes/0/as_int", 5), "Frit infers f32[4,2]"),
    (CONFIG, edit("config/weight/use_pickle", True), "weight 'weight': it is pickled"),
    (CONFIG, edit(f"{META}/dtype", 29), "float8 is not supported"),
    (CONFIG, edit(f"{META}/storage_offset/as_int", 1), "too short"),
    (CONFIG, edit(f"{META}/storage_offset/as_int", -1), "negative"),
    (CONFIG, edit(f"{META}/strides/0/as_int", 2**63 - 1), "too short"),
    (CONFIG, replace('"weight":', '"other":'), "does not hold it"),
    (WEIGHT, lambda data: data[:-4], "weight_0 is too short"),
    (WEIGHT, lambda _: None, "lacks data/weights/weight_0"),
]


@pytest.mark.parametrize(("entry", "change", "cause"), DAMAGE)
def test_damaged_entries(entry, change, cause, good, tmp_path):
    with zipfile.ZipFile(good) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    entries[entry] = change(entries.get(entry))
    path = tmp_path / "damaged.pt2"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            if data is not None:
                archive.writestr(f"model/{name}", data)
    message = harness.refusal(path)
    assert cause in message
    assert str(path) in message


def test_damaged_and_mislabelled_files(good, tmp_path):
    data = good.read_bytes()
    torch.save({"x": torch.ones(1)}, tmp_path / "pickle")
    tensors = harness.save_tensors({"x": torch.ones(1)}, tmp_path / "tensors")
    for name, contents, cause in [
        ("a.pt2", data[: len(data) // 2], "truncated"),
        ("a.pt2", data.replace(b"aten.linear", b"aten.lineal"), "model.json is damaged"),
        ("a.pt2", b"", "empty"),
        ("a.pt2", b"hello", "not a torch.export archive"),
        ("a.pt2", (tmp_path / "pickle").read_bytes(), "torch.save"),
        ("a.pt2", tensors.read_bytes(), "looks like a safetensors file"),
        ("a.pt2", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.frit", data, "must end in .pt2"),
        ("a.bin", data, "unknown kind of model file"),
    ]:
        (tmp_path / name).write_bytes(contents)
        assert cause in harness.refusal(tmp_path / name)
    assert "No such file" in harness.refusal(tmp_path / "absent.pt2")


@torch.library.custom_op("tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mystery.register_fake(torch.empty_like)


def test_one_error_lists_every_unsupported_op(tmp_path):
    def forward(x):
        y = mystery(x).relu()
        with torch.no_grad():
            z = torch.special.airy_ai(y).abs()
        return mystery(z)[x > 0].sum(), (x * 1j).cumprod(0) + 1

    first = inspect.getsourcelines(forward)[1]
    message = harness.refusal(harness.export(forward, (torch.randn(4),), tmp_path).path)
    listed = dict(re.findall(r"^  (\S+) at (.*)$", message, re.MULTILINE))
    here = "refusals_test.py"
    assert listed.keys() == {
        "tests.mystery.default",
        "aten.special_airy_ai.default",
        "aten.cumprod.default",
    }
    assert listed["tests.mystery.default"] == f"{here}:{first + 1}, {here}:{first + 4}"
    assert listed["aten.special_airy_ai.default"] == f"{here}:{first + 3}"
    assert "not supported on complex numbers" in listed["aten.cumprod.default"]


def test_changing_a_buffer_that_shares_memory(tmp_path):
    class Shared(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("part", self.whole[1:3])

        def forward(self, x):
            self.part.add_(1)
            return x + self.whole

    path = harness.export(Shared(), (torch.randn(4),), tmp_path).path
    assert "'part' in place, which shares memory with 'whole'" in harness.refusal(path)

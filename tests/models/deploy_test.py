"""Compiled files, in the command and in a binary that has only the runtime."""

import json
import struct
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from tests import harness

DEPLOY = Path("examples/deploy").absolute()
EMBED = Path("examples/embedding/embed").absolute()
STORED = Path("tests/models/stored")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has a weight for each kind of packing, and one that is also read as it is."""

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.image = nn.Sequential(
                *(nn.Conv2d(3, 40, 3), nn.Conv2d(40, 40, 3, groups=40), nn.Conv2d(40, 130, 5, 2)),
                *(nn.ReLU(), nn.Flatten(), nn.Linear(130 * 9, 333), nn.GELU(), nn.Linear(333, 20)),
            )
            self.table = nn.Embedding(3000, 20)

        def forward(self, x):
            logits = self.image(x) @ self.table.weight.T
            return logits.softmax(1), self.table(logits.argmax(1))

    torch.manual_seed(0)
    return harness.export(Layers(), (torch.randn(2, 3, 14, 14),), tmp_path_factory.mktemp("model"))


def succeed(*arguments):
    done = harness.frit(*arguments)
    assert done.returncode == 0, done.stderr
    return done


def deployed(file, inputs, folder):
    command = [DEPLOY, file, harness.save_tensors(inputs, folder / "in"), folder / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, done.returncode == 0 and safetensors.torch.load((folder / "out").read_bytes())


def crc32c(data):
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]
    crc = 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def edit_index(file, edit):
    """Follows the layout in docs/deploying.md."""
    whole = file.read_bytes()
    magic, version, _, size, data_size = struct.unpack_from("<8sIIqq", whole)
    index = json.loads(whole[32 : 32 + size])
    edit(index)
    text = json.dumps(index).encode()
    rest = text + bytes(-(32 + len(text)) % 64) + whole[len(whole) - data_size :]
    file.write_bytes(
        struct.pack("<8sIIqq", magic, version, crc32c(rest), len(text), data_size) + rest
    )


@pytest.mark.parametrize("binary", [DEPLOY, EMBED], ids=lambda path: path.name)
def test_the_runtime_links_neither_llvm_nor_a_pass(binary):
    assert "LLVM" not in subprocess.check_output(["ldd", binary], text=True)
    assert b"RegisterPass" in harness.FRIT.read_bytes()
    assert b"RegisterPass" not in binary.read_bytes()


def test_the_embedding_example_serves_any_length_on_many_threads(tmp_path):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(50, 32), nn.Embedding(40, 32)
            self.mix, self.norm = nn.Linear(32, 96), nn.LayerNorm(32)

        def forward(self, input_ids, attention_mask):
            x = self.words(input_ids) + self.places.weight[: input_ids.shape[1]]
            heads = self.mix(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            mask = attention_mask.bool()[:, None, None]
            mixed = nn.functional.scaled_dot_product_attention(*heads, attn_mask=mask)
            return self.norm(x + mixed.transpose(1, 2).flatten(2))

    encoder, axis = Encoder(), {1: torch.export.Dim("length", max=39)}
    example = torch.ones(1, 8, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64)
    exported = harness.export(encoder, example, tmp_path, dynamic_shapes=(axis, axis))
    succeed("compile", exported.path, f"--output={tmp_path / 'm.fritx'}")
    sentences = [torch.randint(50, (1, 1 + 7 * index % 39)) for index in range(120)]
    lines = ["1 " * 40, "50", "a", "", *(" ".join(map(str, s[0].tolist())) for s in sentences)]
    answers = subprocess.check_output(
        [EMBED, tmp_path / "m.fritx", "8"], input="\n".join(lines), text=True
    ).splitlines()
    for answer, cause in zip(answers, ["is 40", "out of range", "'a'", "no tokens"], strict=False):
        assert answer.startswith("error: ") and cause in answer
    for answer, ids in zip(answers[4:], sentences, strict=True):
        expected = nn.functional.normalize(encoder(ids, torch.ones_like(ids)).mean(1))[0]
        harness.assert_close(torch.tensor([float(x) for x in answer.split()]), expected.detach())


@pytest.mark.parametrize("arch", ["", "avx2"])
def test_loading_remakes_nothing_and_gives_the_same_bits(model, arch, tmp_path):
    file = tmp_path / "m.fritx"
    succeed("compile", model.path, f"--arch={arch}", f"--output={file}")
    done, outputs = deployed(file, model.inputs(), tmp_path)
    assert done.stderr == ""
    torch.testing.assert_close(outputs, model.run(f"--arch={arch}"), rtol=0, atol=0)
    assert file.stat().st_size < 1.5 * sum(weight.nbytes for weight in model.module.parameters())


def test_what_does_not_suit_this_machine_is_remade(model, tmp_path):
    def age(index):
        index["kernels"] = []
        # The same layout, by a description that no kernel asks for.
        for constant in index["constants"]:
            for copy in constant["packed"]:
                copy["axes"].append([1, 0])

    file, renewed = tmp_path / "m.fritx", tmp_path / "renewed.fritx"
    succeed("compile", model.path, f"--output={file}")
    edit_index(file, age)
    assert "has no code generator" in deployed(file, model.inputs(), tmp_path)[0].stderr
    assert "packed again" in succeed("run", file).stderr
    from_file = harness.Exported(model.module, model.example, model.program, file)
    torch.testing.assert_close(from_file.run(), model.run(), rtol=0, atol=0)
    succeed("compile", file, f"--output={renewed}")
    done, outputs = deployed(renewed, model.inputs(), tmp_path)
    assert done.stderr == ""
    torch.testing.assert_close(outputs, model.run(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "field, value, cause",
    [("arch", "neon", "compiled for cpu with neon: unknown arch"), ("target", "cuda", "for cuda")],
)
def test_a_file_for_another_processor_is_refused(field, value, cause, tmp_path):
    file = tmp_path / "m.fritx"
    file.write_bytes((STORED / "version1.fritx").read_bytes())
    edit_index(file, lambda index: index.update({field: value}))
    done, _ = deployed(file, {"x": torch.zeros(2, 3, 4, 4)}, tmp_path)
    assert done.returncode == 1 and cause in done.stderr


def test_a_file_of_the_first_version_still_runs(tmp_path):
    inputs = harness.save_tensors({"x": torch.randn(2, 3, 4, 4)}, tmp_path / "in")
    results = []
    for name in ("version1.fritx", "version1.frit"):
        succeed("run", STORED / name, f"--inputs={inputs}", f"--outputs={tmp_path / name}")
        results.append(safetensors.torch.load_file(tmp_path / name)["y"])
    harness.assert_close(*results)


# The two cache files date from before scatters were updated in place, so they lack those kernels.
# Their program scatters `x` into a cache of ones, and looks up a running total of its column sums.
CACHE_INPUTS = {"row": torch.tensor([3]), "x": torch.full((1, 8), 5.0), "late": torch.tensor([1])}


def test_an_old_file_that_scatters_into_state_needs_no_code_generator(tmp_path):
    done, outputs = deployed(STORED / "cache.cpu.fritx", CACHE_INPUTS, tmp_path)
    assert "will copy the whole of the state" in done.stderr
    assert outputs["y"].tolist() == [40]


def test_an_old_file_that_scatters_into_state_needs_no_nvrtc(tmp_path, monkeypatch):
    if harness.frit("passes", "--pipeline=inference", "--target=cuda").returncode != 0:
        pytest.skip("this build has no cuda target")
    # An empty file hides the library.
    for version in (12, 13):
        (tmp_path / f"libnvrtc.so.{version}").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    done = harness.frit("run", STORED / "cache.cuda.fritx")
    # The warning comes at the end of loading. Running then needs a GPU.
    assert "run `frit compile` on it" in done.stderr and "NVRTC" not in done.stderr

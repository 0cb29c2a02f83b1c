"""What each release stored opens today, and gives the outputs that it should."""

import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests import harness

FOLDERS = sorted(Path("tests/releases").glob("*/stored"))
HAS_CUDA = harness.frit("passes", "--pipeline=inference", "--target=cuda").returncode == 0


def index_of(folder):
    return json.loads((folder / "index.json").read_text())


def each(key):
    return [
        pytest.param(folder, name, entry, id=f"{folder.parent.name}-{name}")
        for folder in FOLDERS
        for name, entry in index_of(folder)[key].items()
    ]


def succeed(*arguments):
    done = harness.frit(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_runs(file, flags, folder, entry, scratch):
    inputs, outputs = (folder / f"{entry['model']}.{k}.safetensors" for k in ("inputs", "outputs"))
    succeed("run", file, f"--inputs={inputs}", f"--outputs={scratch / 'out.safetensors'}", *flags)
    actual = load_file(scratch / "out.safetensors")
    for name, expected in load_file(outputs).items():
        bound = entry["tolerance"] * expected.abs().max().item()
        torch.testing.assert_close(actual[name], expected, rtol=0, atol=bound)


def test_there_are_releases():
    assert FOLDERS


@pytest.mark.parametrize("folder, name, entry", each("files"))
def test_a_stored_file_gives_its_outputs(folder, name, entry, tmp_path):
    file, target = folder / name, entry["target"]
    flags = [] if file.suffix == ".fritx" else [f"--target={target}"]
    if target != "cuda":
        assert_runs(file, flags, folder, entry, tmp_path)
        return
    if not HAS_CUDA:
        pytest.skip("this build has no cuda target")
    # With no GPU, its kernels are built, and the interpreter says what its graph means.
    arch = ["--arch=sm_90"] if flags else []
    succeed("compile", file, f"--output={tmp_path / 'new.fritx'}", *flags, *arch)
    if flags:
        assert_runs(file, ["--target=interpreter"], folder, entry, tmp_path)


@pytest.mark.parametrize("folder, name, flags", each("checkpoints"))
def test_a_checkpoint_resumes_as_it_did(folder, name, flags, tmp_path):
    saved = tmp_path / "checkpoint.safetensors"
    files = [f"--data={folder}/training.data.safetensors", f"--save={saved}"]
    resume = f"--resume={folder}/{name}.3.safetensors"
    succeed("train", folder / "training.fritpb", *files, resume, "--steps=6", *flags)
    actual = load_file(saved)
    for key, expected in load_file(folder / f"{name}.6.safetensors").items():
        if not key.startswith("optimizer/"):
            harness.assert_close(actual[key], expected, key)


def schemas(lines):
    """Each op's parameters by name, with their defaults."""
    found = (re.match(r"(\S+)\((.*)\)", line) for line in lines)
    return {
        op[1]: dict(re.findall(r"(\w+)(=\[.*?\]|=[^,]*|)(?:, |$)", op[2])) for op in found if op
    }


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)
def test_each_op_and_pass_is_still_there(folder):
    if not HAS_CUDA:
        pytest.skip("this build lacks the ops and passes of the cuda target")
    index = index_of(folder)
    assert set(index["passes"]) <= {line.split()[0] for line in succeed("passes").splitlines()}
    released, today = schemas(index["ops"]), schemas(succeed("ops").splitlines())
    assert len(released) > 100
    for name, parameters in released.items():
        for parameter, default in parameters.items():
            assert today[name][parameter].startswith(default), f"{parameter} of {name}"
        added = today[name].keys() - parameters.keys()
        assert all(today[name][parameter] for parameter in added), f"{name} needs more arguments"

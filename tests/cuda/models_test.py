"""Whole models on the cuda target, with no GPU."""

import re
from pathlib import Path

import pytest
import torch

from benchmarks.workloads import WORKLOADS
from tests import harness
from tests.models import architectures_test as families

EMULATED = Path("tests/cuda/frit_emulated").absolute()


@pytest.fixture(autouse=True)
def cuda_only_command(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(harness, "FRIT", Path("tools/frit_cuda").absolute())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def compile_for_sm_90(model: Path, *flags: str) -> Path:
    output = model.with_suffix(".fritx")
    done = harness.frit(
        "compile", model, "--target=cuda", "--arch=sm_90", f"--output={output}", *flags
    )
    assert done.returncode == 0, done.stderr
    return output


@pytest.mark.parametrize("build", [families.resnet, families.bert, families.gpt2])
def test_matches_eager_under_emulation(build, tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "FRIT", EMULATED)
    model, example = build()
    exported = harness.export(families.randomized(model), example, tmp_path)
    exported.check(targets=["cuda"])
    exported.check("--cinn_use_custom_call=false", targets=["cuda"])


@pytest.mark.parametrize("rows", [1, 20])
def test_quantised_weights_stay_narrow(rows, tmp_path, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Embedding(2048, 256), torch.nn.Linear(256, 512))
    exported = harness.export(model, (torch.arange(rows) * 7,), tmp_path)
    assert compile_for_sm_90(exported.path, "--quantize=int4").stat().st_size < 0.8 * 2560 * 256
    optimised = harness.frit("opt", exported.path, "--target=cuda", "--quantize=int4").stdout
    assert ("cublas" in optimised) == (rows > 1)
    monkeypatch.setattr(harness, "FRIT", EMULATED)
    done = harness.frit("check", exported.path, "--target=cuda", "--quantize=int4")
    assert done.returncode == 0 and "1.weight" in done.stdout, done.stderr


def test_a_compiled_file_runs_its_own_images(tmp_path, monkeypatch):
    exported = harness.export(lambda x: x.softmax(-1), (torch.randn(3, 40),), tmp_path)
    original = exported.path
    # The emulation's images are sources, so it cannot load those that NVRTC made.
    exported.path = compile_for_sm_90(original)
    monkeypatch.setattr(harness, "FRIT", EMULATED)
    assert "cannot load real machine code" in harness.frit("run", exported.path).stderr
    exported.path = compile_for_sm_90(original)
    for name, tensor in exported.expected().items():
        harness.assert_close(exported.run()[name], tensor)


def test_only_running_needs_a_gpu(tmp_path):
    model = harness.export(torch.tanh, (torch.randn(8),), tmp_path).path
    assert "@group" in harness.frit("opt", model, "--target=cuda").stdout
    for arguments in [(model, "--target=cuda"), (compile_for_sm_90(model),)]:
        done = harness.frit("run", *arguments)
        assert done.returncode == 1 and re.search("needs (the|an) NVIDIA", done.stderr)


@pytest.mark.parametrize(
    "name", [n for n, w in WORKLOADS.items() if w.kind in ("fusion", "inference")]
)
def test_no_benchmark_kernel_spills(name, tmp_path):
    model = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(*WORKLOADS[name].build()), model)
    compile_for_sm_90(model, f"--dump_kernels={tmp_path}").unlink()
    model.unlink()
    reports = [path.read_text() for path in tmp_path.glob("kernel_*.txt")]
    assert reports
    assert [report for report in reports if " 0 bytes spill stores" not in report] == []

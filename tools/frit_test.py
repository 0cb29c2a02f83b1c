"""The `frit` command, run as a user runs it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

FRIT = Path("tools/frit").resolve()
EXAMPLE = Path("examples/transformer_block.frit").resolve()
COMMANDS = ["run", "compile", "opt", "bench", "check", "passes"]
MODEL = """
graph(%ids: i64[2]):
  %table = parameter(names=["table"], value=f32[3,2]{1, 2, 3, 4, 5, 6})
  %rows = aten.embedding.default(weight=%table, indices=%ids)
  %doubled = aten.mul.Tensor(self=%rows, other=2)
  %y = aten.sum.dim_IntList(self=%doubled, dim=[1])
  return (%y)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.frit").write_text(MODEL)
    Path("cut.frit").write_text(MODEL[:60])
    save_file({"ids": np.array([2, 0])}, "in.safetensors")
    save_file({"ids": np.array([2, 3])}, "outside.safetensors")
    save_file({"ids": np.array([2, 0, 1])}, "long.safetensors")
    save_file({"table": np.ones((3, 2), np.float32)}, "weights.safetensors")


def call(line, **environment):
    command = [FRIT, *line.split()]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def frit(line, **environment):
    done = call(line, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def outputs_of(arguments):
    assert frit(f"run {arguments} --inputs=in.safetensors --outputs=out.safetensors") == ""
    return {name: value.tolist() for name, value in load_file("out.safetensors").items()}


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--target=interpreter",
        "--pipeline=training",
        "--threads=3",
        "--arch=avx2",
        "--nocinn_use_op_fusion",
        "--cinn_check_fusion_accuracy_pass=true",
        "--passes=Decomposer,AutoBroadcast",
    ],
)
def test_run_writes_outputs_by_name(flags):
    assert outputs_of(f"m.frit {flags}") == {"y": [22, 6]}


def test_run_replaces_weights_and_fetches():
    assert outputs_of("m.frit --weights=weights.safetensors --fetch=y,rows") == {
        "y": [4, 4],
        "rows": [[1, 1], [1, 1]],
    }


def test_run_summarises_on_given_and_on_seeded_inputs():
    assert frit("run m.frit --inputs in.safetensors") == "y: f32[2] {22, 6}\n"
    assert frit(f"run {EXAMPLE}").startswith("y: f32[128,256] min -")


def test_run_dumps_kernels():
    frit("run m.frit --dump_kernels=new/folder")
    assert list(Path("new/folder").iterdir())


def test_opt_prints_a_program_or_a_graph():
    program = frit("opt m.frit --passes=Decomposer")
    assert "gather(" in program and "aten." not in program and "@group" not in program
    assert "@group" in frit("opt m.frit")
    assert "Decomposer" in call("opt m.frit --time_passes").stderr


@pytest.mark.parametrize("name", ["optimised.frit", "optimised.fritpb"])
def test_opt_writes_a_model_that_runs(name):
    assert frit(f"opt m.frit --output={name}") == ""
    assert outputs_of(name) == outputs_of(f"{name} --target=interpreter") == {"y": [22, 6]}


@pytest.mark.parametrize("flags", ["", "--arch=avx2", "--target=interpreter"])
def test_compile_writes_a_file_that_runs_with_no_pass(flags):
    assert frit(f"compile m.frit {flags} --output=m.fritx") == ""
    assert outputs_of("m.fritx") == {"y": [22, 6]}
    assert call("run m.fritx --time_passes").stderr == ""
    assert "median run" in frit("bench m.fritx --seconds=0")
    assert "out of range" in call("run m.fritx --inputs=outside.safetensors").stderr


def test_a_compiled_file_is_refused_if_it_has_changed():
    frit("compile m.frit --output=m.fritx")
    whole = Path("m.fritx").read_bytes()
    Path("damaged.fritx").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    Path("newer.fritx").write_bytes(whole[:8] + b"\2" + whole[9:])
    Path("other.fritx").write_bytes(Path("m.frit").read_bytes())
    Path("cut.fritx").write_bytes(whole[:-9])
    for line, cause in [
        ("run damaged.fritx", "damaged.fritx: the file is damaged"),
        ("run newer.fritx", "format version 2"),
        ("run other.fritx", "not a file that `frit compile` wrote"),
        ("run cut.fritx", "cut.fritx: the file is truncated"),
        ("run m.fritx --fetch=rows", "--fetch cannot change it"),
        ("opt m.fritx", "only run, bench and compile"),
        ("compile m.frit", "needs --output"),
    ]:
        done = call(line)
        assert done.returncode == 1 and cause in done.stderr, done.stderr


def test_kernels_are_cached_on_the_disk_unless_that_is_off(monkeypatch):
    monkeypatch.setenv("FRIT_CACHE_DIR", "cache")
    frit("run m.frit --kernel_cache=false")
    frit("bench m.frit --seconds=0")
    assert not Path("cache").exists()
    assert outputs_of("m.frit") == {"y": [22, 6]}
    entries = {path: path.stat().st_ino for path in Path("cache").rglob("*.kernel")}
    assert entries and outputs_of("m.frit") == {"y": [22, 6]}
    assert all(path.stat().st_ino == inode for path, inode in entries.items())
    for path in entries:
        path.write_bytes(path.read_bytes()[:-1])
    assert outputs_of("m.frit") == {"y": [22, 6]}


def test_bench_prints_only_json():
    report = json.loads(frit("bench m.frit --threads=1 --seconds=0 --json"))
    assert report["weight_bytes"] == 24 and report["threads"] == 1
    assert min(report[key] for key in ["compile_ms", "median_ms", "peak_rss_bytes"]) > 0
    assert report["arena_bytes"] >= 0
    assert any("gather" in kernel["name"] for kernel in report["kernels"])


def test_bench_shows_what_the_example_fused():
    table = frit(f"bench {EXAMPLE} --seconds=0")
    assert "reduce_sum+" in table and "median run" in table


def test_check_accepts_the_example():
    done = call(f"check {EXAMPLE}")
    assert done.returncode == 0, done.stderr
    assert "agrees: pass Decomposer" in done.stderr
    assert "diverges" in call(f"check {EXAMPLE} --rtol=0 --atol=0").stderr


def test_passes_follow_flags_and_the_environment():
    listed = {line.split()[0]: line.split()[1] for line in frit("passes").splitlines()}
    assert listed["Decomposer"] == "program" and listed["ConstantFolding"] == "graph"
    line = "passes --pipeline=training"
    assert frit(line).splitlines()[0] == "NormalizeOps"
    assert "FillConstantFolding" in frit(line)
    off = {"FLAGS_cinn_use_fill_constant_folding": "false"}
    assert "FillConstantFolding" not in frit(line, **off)
    assert "FillConstantFolding" in frit(f"{line} --cinn_use_fill_constant_folding", **off)


def test_help():
    assert all(command in frit("--help") for command in COMMANDS)
    for command in COMMANDS:
        text = frit(f"{command} --help")
        assert "--target" in text and ("--seconds" in text) == (command == "bench")


@pytest.mark.parametrize(
    "line, cause",
    [
        ("", "no command"),
        ("walk", "unknown command 'walk'"),
        ("run", "needs a model"),
        ("run m.frit m.frit", "unexpected argument"),
        ("run absent.frit", "absent.frit"),
        ("run cut.frit", "cut.frit:3:"),
        ("run m.frit --inputs=m.frit", "m.frit"),
        ("run m.frit --inputs=weights.safetensors", "input 'ids' is missing"),
        ("run m.frit --inputs=long.safetensors", "input 'ids' must be i64[2], not i64[3]"),
        ("run m.frit --inputs=outside.safetensors", "out of range"),
        ("run m.frit --weights=in.safetensors", "no weight named 'ids'"),
        ("run m.frit --fetch=z", "cannot fetch 'z'"),
        ("run m.frit --target=tpu", "unknown target 'tpu'"),
        ("run m.frit --threads=-1", "threads"),
        ("run m.frit --passes=Decomposr", "did you mean 'Decomposer'"),
        ("run m.frit --passes=EmptyPass", "needs Decomposer"),
        ("run m.frit --passes=Decomposer --disable_passes=Decomposer", "cannot go with --passes"),
        ("run m.frit --pipeline=fast", "inference or training"),
        ("run m.frit --json", "does not take --json"),
        ("run m.frit --jsn", "jsn"),
        ("opt m.frit --threads=1", "does not take --threads"),
        ("opt m.frit --output=out.txt", "must end in .frit"),
        ("bench m.frit --json --inputs=outside.safetensors", "out of range"),
        ("bench m.frit --seconds=nan", "--seconds"),
        ("check m.frit --inputs=long.safetensors", "must be i64[2]"),
        ("passes m.frit", "unexpected argument"),
    ],
)
def test_an_error_names_its_cause_and_leaves_no_output(line, cause):
    before = sorted(Path().iterdir())
    done = call(f"{line} --outputs=out.safetensors" if line.startswith("run") else line)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert sorted(Path().iterdir()) == before

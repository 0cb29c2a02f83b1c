"""The `frit` command, run as a user runs it."""

import itertools
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

FRIT = Path("tools/frit").resolve()
EXAMPLE = Path("examples/transformer_block.frit").resolve()
METADATA = Path("python/frit.dist-info/METADATA").resolve()
COMMANDS = ["run", "compile", "opt", "bench", "check", "reduce", "report", "passes"]
MODEL = """
graph(%ids: i64[2]):
  %table = parameter(names=["table"], value=f32[3,2]{1, 2, 3, 4, 5, 6})
  %rows = aten.embedding.default(weight=%table, indices=%ids)
  %doubled = aten.mul.Tensor(self=%rows, other=2)
  %y = aten.sum.dim_IntList(self=%doubled, dim=[1])
  return (%y)
"""
ROWS = """
symbol rows in [1, 100] hint 4
graph(%x: f32[rows,2]):
  %y = reduce_sum(x=%x, axes=[1])
  return (%y)
"""
PINNED = """
symbol rows in [1, 100] hint 4
graph(%x: f32[rows,2]):
  %y = reshape(x=%x, shape=[8]) @loc("net.py:7 <b>")
  return (%y)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.frit").write_text(MODEL)
    Path("rows.frit").write_text(ROWS)
    Path("pinned.frit").write_text(PINNED)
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


def test_the_version_is_the_python_package_s():
    (version,) = re.findall(r"^Version: (\d+\.\d+\.\d+)$", METADATA.read_text(), re.MULTILINE)
    assert frit("--version") == f"frit {version}\n"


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


def sums_of(arguments, rows):
    np.save("x.npy", np.ones((rows, 2), np.float32))
    return call(f"run {arguments} --inputs=x.npy")


def test_one_compiled_file_serves_every_shape_in_range():
    served = frit("compile rows.frit --output=m.fritx")
    assert served == "main(x: f32[rows,2]) -> (y: f32[rows])\n  1 <= rows <= 100, with the hint 4\n"
    assert frit("compile m.fritx --output=refitted.fritx") == served
    for model in ("rows.frit", "rows.frit --exact_shapes", "m.fritx", "refitted.fritx"):
        assert frit(f"run {model}").startswith("y: f32[4] ")
        assert sums_of(model, 1).stdout == "y: f32[1] {2}\n"
        assert sums_of(model, 3).stdout == "y: f32[3] {2, 2, 2}\n"
        assert "rows is 101, but the model declares rows <= 100" in sums_of(model, 101).stderr
    assert "guard" in frit("compile pinned.frit --output=m.fritx")
    assert re.search("rows is 3, which fails .* at net.py:7", sums_of("m.fritx", 3).stderr)


def test_inputs_choose_the_shape_that_a_compiled_file_is_for():
    np.save("seven.npy", np.ones((7, 2), np.float32))
    assert "hint 7" in frit("compile rows.frit --inputs=seven.npy --output=any.fritx")
    assert frit("compile rows.frit --inputs=seven.npy --exact_shapes --output=one.fritx") == ""
    assert all(frit(f"run {name}.fritx").startswith("y: f32[7] ") for name in ("any", "one"))
    assert sums_of("any.fritx", 2).stdout == "y: f32[2] {2, 2}\n"
    assert "must be f32[7,2]" in sums_of("one.fritx", 2).stderr


def test_a_compiled_file_has_named_entry_points():
    np.save("seven.npy", np.ones((7, 2), np.float32))
    line = "compile lookup=m.frit sums=rows.frit --entry=sums --inputs=seven.npy --output=m.fritx"
    assert re.fullmatch(r"lookup\(ids.*\nsums\(x.*\n.*hint 7\n", frit(line))
    assert outputs_of("m.fritx") == outputs_of("m.fritx --entry=lookup") == {"y": [22, 6]}
    assert sums_of("m.fritx --entry=sums", 2).stdout == "y: f32[2] {2, 2}\n"
    assert "reduce_sum" in frit("bench m.fritx --entry=sums --seconds=0")
    assert "the entries are (lookup, sums)" in call("run m.fritx --entry=sum").stderr
    Path("lr=1.frit").write_text(MODEL)
    assert frit("compile lr=1.frit --output=m.fritx") == ""


def test_bench_and_check_take_generic_or_exact_code():
    for flag, size in [("", "rows"), ("--exact_shapes", "4")]:
        (kernel,) = json.loads(frit(f"bench rows.frit {flag} --seconds=0 --json"))["kernels"]
        assert kernel["name"] == f"reduce_sum f32[{size}]"
        assert "agrees" in frit(f"check rows.frit {flag}")


def test_a_compiled_file_is_refused_if_it_has_changed():
    frit("compile m.frit --output=m.fritx")
    whole = Path("m.fritx").read_bytes()
    Path("damaged.fritx").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    Path("newer.fritx").write_bytes(whole[:8] + b"\6" + whole[9:])
    Path("other.fritx").write_bytes(Path("m.frit").read_bytes())
    Path("cut.fritx").write_bytes(whole[:-9])
    for line, cause in [
        ("run damaged.fritx", "damaged.fritx: the file is damaged"),
        ("run newer.fritx", "format version 6"),
        ("run other.fritx", "not a file that `frit compile` wrote"),
        ("run cut.fritx", "cut.fritx: the file is truncated"),
        ("run m.fritx --fetch=rows", "--fetch cannot change it"),
        ("run m.fritx --enable_passes=MixedPrecision", "--enable_passes cannot change it"),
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


def test_bench_writes_a_trace():
    kernels = json.loads(frit(f"bench {EXAMPLE} --seconds=0 --json --trace=t.json"))["kernels"]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [kernel["name"] for kernel in kernels]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_reduce_keeps_what_check_finds():
    exact = "--rtol=0 --atol=0"
    frit(f"reduce {EXAMPLE} {exact} --output=small.frit")
    assert Path("small.frit").read_text().count(" = ") <= 3
    assert "diverges" in call(f"check small.frit --inputs=small.safetensors {exact}").stderr


def test_reduce_follows_a_script_and_keeps_the_values_that_an_op_saw():
    Path("script").write_text('#!/bin/sh\n! grep -q aten.mul "$1"')
    Path("script").chmod(0o755)
    frit("reduce m.frit --inputs=in.safetensors --script=./script --output=small.frit")
    assert Path("small.frit").read_text().count(" = ") == 1
    assert load_file("small.safetensors")["rows"].tolist() == [[5, 6], [1, 2]]


def test_reduce_keeps_the_symbols():
    Path("m.frit").write_text("""symbol n in [1, 9] hint 3 of %n
        graph(%x: f32[rows], %n: i64[]):
          %tiled = broadcast_to(x=%x, shape=[n, rows])
          %flat = reshape(x=%tiled, shape=[n*rows])
          %y = exp(x=%flat)
          return (%y)""")
    Path("script").write_text('#!/bin/sh\n! grep -q "exp(" "$1"')
    Path("script").chmod(0o755)
    assert "f32[n*rows] = exp" in frit("reduce m.frit --script=./script --output=small.frit")
    frit("run small.frit --inputs=small.safetensors")


def report_of(model):
    frit(f"report {model} --output=r.html")
    page = Path("r.html").read_text()
    return page, json.loads(re.search(r'id="data">(.*)</script>', page)[1])


def test_opt_and_report_name_the_op_that_pinned_a_size():
    assert "symbol rows in [1, 100] hint 4" in frit("opt rows.frit")
    assert re.search(r'guard .*rows == .* from "reshape at net.py:7', frit("opt pinned.frit"))
    _, data = report_of("rows.frit")
    assert data["shapes"]["guards"] == [] and data["shapes"]["symbols"][0]["equals"] == "rows"
    assert [group["bytes"] for group in data["groups"] if group["ms"] > 0] == [48]
    assert "symbol" not in frit("opt rows.frit --exact_shapes")
    page, data = report_of("pinned.frit")
    (symbol,), (guard,) = data["shapes"]["symbols"], data["shapes"]["guards"]
    assert (symbol["name"], symbol["equals"]) == ("rows", "4")
    assert guard["pins"] and guard["cause"] == "reshape at net.py:7 <b>" and "<b>" not in page


def test_report_has_passes_groups_and_memory():
    page, data = report_of(EXAMPLE)
    decomposer = next(record for record in data["passes"] if record["name"] == "Decomposer")
    assert any(line.startswith("-") and "layer_norm" in line for line in decomposer["lines"])
    assert any(line.startswith("+") and "reduce_sum" in line for line in decomposer["lines"])
    assert all(group["ms"] > 0 and group["bytes"] > 0 for group in data["groups"])
    assert any("library call" in why for group in data["groups"] for _, why in group["sources"])
    assert 0 < max(live for _, live in data["memory"]) <= data["arena_bytes"]
    assert not re.search(r"\b(src|href)=.(http|//)", page)


def test_report_warns_of_a_floor_that_was_measured_under_load():
    cpu = {min(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, cpu)}
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"], **pinned) for _ in "ab"]
    try:
        command = [FRIT, "report", "m.frit", "--inputs=in.safetensors", "--output=r.html"]
        done = subprocess.run(command, capture_output=True, text=True, check=True, **pinned)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert "measured under load" in done.stderr
    assert '"warning":"the floor was measured under load' in Path("r.html").read_text()


def test_names_from_a_model_stay_text():
    name = '../x*/</script><b>"]\n#error'
    quoted = json.dumps(name)
    Path("m.frit").write_text(
        f"graph(%{quoted}: f32[4]): %y = exp(x=%{quoted}) @loc({quoted}) return (%y as {quoted})"
    )
    Path("work").mkdir()
    frit("report m.frit --output=work/r.html")
    dumps = "--dump_kernels=work/k --cinn_pass_visualize_dir=work/g"
    frit(f"run m.frit --outputs=work/y.safetensors {dumps}")
    assert list(load_file("work/y.safetensors")) == [name]
    assert "</script><b>" not in Path("work/r.html").read_text()
    graphs = [file.read_text() for file in Path("work/g").rglob("*.dot")]
    assert any("</script>" in graph for graph in graphs)
    assert not any('<b>"]' in graph for graph in graphs)
    assert not any("script" in str(file) for file in Path().rglob("*"))


@pytest.mark.parametrize(
    "line",
    [
        f"run {EXAMPLE} --outputs=old.safetensors",
        f"opt {EXAMPLE} --output=old.frit",
        f"compile {EXAMPLE} --output=old.fritx",
        f"report {EXAMPLE} --output=old.html",
    ],
)
def test_a_full_disk_is_an_error_that_keeps_the_old_file(line):
    old = Path(line.split("=")[1])
    old.write_text("old")
    before = sorted(Path().iterdir())
    done = subprocess.run(
        [FRIT, *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        # Python ignores SIGXFSZ, so that the write fails as it does on a full disk.
        restore_signals=False,
    )
    assert done.returncode == 1 and f"cannot write {old}" in done.stderr
    assert old.read_text() == "old" and sorted(Path().iterdir()) == before


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize("result", ["big", "first"])
def test_a_failed_allocation_is_an_error(target, result):
    Path("m.frit").write_text(f"""graph(%x: f32[1,1]):
        %wide = broadcast_to(x=%x, shape=[1048576, 134217728])
        %big = cumsum(x=%wide, axis=1)
        %first = reduce_max(x=%big, axes=[0, 1])
        return (%{result})""")
    done = call(f"run m.frit --target={target}")
    assert done.returncode == 1 and re.search("out of memory|cannot allocate", done.stderr)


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
        ("run m.frit --entry=main", "m.frit is not one"),
        ("compile m.frit b=rows.frit --output=o.fritx", "as in NAME=m.frit"),
        ("compile a=m.frit a=rows.frit --output=o.fritx", "two entries are named 'a'"),
        ("compile a=m.frit b=cut.frit --output=o.fritx", "cut.frit:3:"),
        ("compile a=m.frit --entry=b --output=o.fritx", "no model is given that name"),
        ("opt m.frit --threads=1", "does not take --threads"),
        ("opt m.frit --output=out.txt", "must end in .frit"),
        ("bench m.frit --json --inputs=outside.safetensors", "out of range"),
        ("bench m.frit --seconds=nan", "--seconds"),
        ("check m.frit --inputs=long.safetensors", "must be i64[2]"),
        ("reduce m.frit --output=small.frit", "finds no fault"),
        ("reduce m.frit --output=m.frit", "would replace m.frit"),
        ("reduce m.frit --output=small.frit --script=./absent", "cannot be run"),
        ("report m.frit", "ends in .html"),
        ("passes m.frit", "unexpected argument"),
    ],
)
def test_an_error_names_its_cause_and_leaves_no_output(line, cause):
    before = sorted(Path().iterdir())
    done = call(f"{line} --outputs=out.safetensors" if line.startswith("run") else line)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert sorted(Path().iterdir()) == before

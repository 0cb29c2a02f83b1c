"""No output destroys an input, and no save leaves litter."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import frit
import numpy as np
import pytest
import safetensors.numpy

from tests import harness
from tests.processes.models import expected, refusal, rows, succeed

INDEX = "model.safetensors.index.json"


def symbolic_link(name, alias):
    os.symlink(name, alias)
    return alias


def hard_link(name, alias):
    os.link(name, alias)
    return alias


@pytest.mark.parametrize("spell", [lambda name, _: f"other/../{name}", symbolic_link, hard_link])
@pytest.mark.parametrize(
    ("command", "name", "alias"),
    [
        ("run fixed.pt2 --outputs=", "fixed.pt2", "o"),
        ("run fixed.fritx --outputs=", "fixed.fritx", "o"),
        ("run fixed.pt2 --inputs=in.safetensors --outputs=", "in.safetensors", "o"),
        ("run fixed.pt2 --weights=weights.safetensors --outputs=", "weights.safetensors", "o"),
        (f"run fixed.pt2 --weights={INDEX} --outputs=", "shard-2.safetensors", "o"),
        ("run fixed.onnx --outputs=", "fixed.data", "o"),
        ("bench fixed.pt2 --trace=", "fixed.pt2", "o"),
        ("opt fixed.fritpb --output=", "fixed.fritpb", "o.fritpb"),
        ("compile fixed.pt2 --output=", "fixed.pt2", "o.fritx"),
        ("report fixed.pt2 --output=", "fixed.pt2", "o.html"),
        ("reduce fixed.pt2 --output=", "fixed.pt2", "o.frit"),
        ("train loss.pt2 --data=data.safetensors --save=", "data.safetensors", "o"),
        ("train loss.pt2 --data=data.safetensors --save=", "loss.pt2", "o"),
        (f"train loss.pt2 --data=data.safetensors --weights={INDEX} --save=", INDEX, "o"),
    ],
)
def test_an_output_that_is_an_input_is_refused(folder, spell, command, name, alias):
    assert f"{name}, which is" in refusal(*(command + spell(name, alias)).split())


def test_files_that_a_command_names_for_itself_replace_no_input(folder):
    flags = "--weights=weights.safetensors", "--output=weights.frit"
    assert "would replace weights.safetensors" in refusal("reduce", "fixed.pt2", *flags)
    Path("m.frit").write_text("graph(%x: f32[2]): return (%x)")
    flags = "--passes=EmptyPass", "--cinn_pass_visualize_dir=dumps"
    succeed("opt", "m.frit", *flags)
    assert "would replace" in refusal("opt", "dumps/01_EmptyPass.before.frit", *flags)


def test_an_output_that_cannot_be_written_is_refused_before_the_model_is_read(folder):
    assert "cannot write absent/o" in refusal("run", "absent.pt2", "--outputs=absent/o")
    assert "other: it is a folder" in refusal("run", "absent.pt2", "--outputs=other")


def test_a_file_may_be_replaced_by_its_later_form(folder):
    succeed("compile", "fixed.fritx", "--output=./fixed.fritx")
    np.testing.assert_array_equal(frit.load("fixed.fritx")(rows(2)), expected(rows(2)))
    train = "train", "loss.pt2", "--data=data.safetensors", "--save=saved"
    succeed(*train, "--steps=1")
    succeed(*train, "--steps=2", "--resume=./saved")
    trainer = frit.Trainer("loss.pt2", resume="saved")
    trainer.step(rows(2))
    trainer.save("saved")
    assert safetensors.numpy.load_file("saved")["optimizer/runs"] == 3


def test_python_saves_over_no_input(folder):
    trainer = frit.Trainer("loss.pt2", weights=INDEX)
    model = frit.compile("fixed.onnx")
    os.chdir("other")
    for name in ("loss.pt2", INDEX, "shard-1.safetensors"):
        with pytest.raises(frit.Error, match=f"would replace .*{name}"):
            trainer.save(f"../{name}")
    for name in ("fixed.onnx", "fixed.data"):
        with pytest.raises(frit.Error, match=f"would replace .*{name}"):
            model.save(symbolic_link(f"../{name}", f"{name}.fritx"))


def is_writing(process, folder):
    """Whether it has a file open that is in the folder, or will be."""
    with contextlib.suppress(FileNotFoundError):
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(os.readlink(link).startswith(f"{folder}/") for link in links)


def test_a_kill_amid_a_save_leaves_the_old_file_and_nothing_else(folder):
    Path("big.frit").write_text("""graph():
      %y = fill_constant(shape=[50000000], value=1, dtype=f32)
      return (%y)""")
    saves = folder / "saves"
    saves.mkdir()
    try:
        os.close(os.open(saves, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    (saves / "o").write_text("old")
    with subprocess.Popen([harness.FRIT, "run", "big.frit", "--outputs=saves/o"]) as process:
        io = Path(f"/proc/{process.pid}/smaps_rollup")
        # The first open file only tries the folder, before the result takes any memory.
        while not (is_writing(process, saves) and resident_kb(io) > 190_000):
            assert process.poll() is None
        process.kill()
    assert os.listdir(saves) == ["o"]
    assert (saves / "o").stat().st_size == 3 or safetensors.numpy.load_file(saves / "o")


def resident_kb(rollup):
    return int(re.search(r"Rss: +(\d+)", rollup.read_text())[1])


def test_a_checkpoint_whose_folder_is_gone_is_saved_elsewhere(folder):
    os.mkdir("saves")
    command = [harness.FRIT, "train", "loss.pt2", "--data=data.safetensors", "--save=saves/c"]
    with subprocess.Popen(
        [*command, "--steps=1000000000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder / "other")},
    ) as process:
        process.stdout.readline()
        os.rmdir("saves")
        process.terminate()
        _, errors = process.communicate()
    assert process.returncode == 1 and "cannot write saves/c" in errors
    assert frit.Trainer("loss.pt2", resume=re.search("saved instead to (.*)", errors)[1]).steps > 0

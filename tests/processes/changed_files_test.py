"""A model keeps what it loaded, or fails by name. Damage is caught when a file is read."""

import json
import os
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import frit
import numpy as np
import pytest
import safetensors.numpy

from tests import harness
from tests.processes.models import SIZE, expected, refusal, rows, succeed, weight

CHANGES = {
    "replaced": lambda name: os.replace(f"other/{name}", name),
    "rewritten": lambda name: shutil.copyfile(f"other/{name}", name),
    "truncated": lambda name: os.truncate(name, 0),
    "touched": lambda name: os.utime(name, (1, 1)),
    "deleted": os.remove,
}
each_change = pytest.mark.parametrize("change", CHANGES)


@each_change
@pytest.mark.parametrize("is_called_first", [False, True])
@pytest.mark.parametrize(
    ("model", "weights", "changed"),
    [
        ("dynamic.pt2", None, ["dynamic.pt2"]),
        ("dynamic.onnx", None, ["dynamic.onnx", "dynamic.data"]),
        ("dynamic.pt2", "weights.safetensors", ["weights.safetensors"]),
        ("dynamic.pt2", "model.safetensors.index.json", ["shard-1.safetensors"]),
    ],
)
def test_old_and_new_shapes_keep_the_weights(
    folder, change, is_called_first, model, weights, changed
):
    compiled = frit.compile(model, weights=weights)
    if is_called_first:
        compiled(rows(3))
    for name in changed:
        CHANGES[change](name)
    for count in (3, 5):
        np.testing.assert_array_equal(compiled(rows(count)), expected(rows(count)))


@each_change
@pytest.mark.parametrize("name", ["fixed.pt2", "fixed.fritpb", "fixed.fritx", "fixed.data"])
def test_a_fixed_model_keeps_its_weights_and_saves_no_others(folder, change, name):
    model = frit.load(name) if name == "fixed.fritx" else frit.compile(name.replace("data", "onnx"))
    CHANGES[change](name)
    np.testing.assert_array_equal(model(rows(2)), expected(rows(2)))
    if name == "fixed.fritx":
        return
    # Only the model's own file stays open.
    if change == "touched" or (change in ("replaced", "deleted") and name != "fixed.data"):
        model.save("saved.fritx")
        np.testing.assert_array_equal(frit.load("saved.fritx")(rows(2)), expected(rows(2)))
    else:
        with pytest.raises(frit.Error, match=name):
            model.save("saved.fritx")


@each_change
def test_a_trainer_goes_on_and_saves(folder, change):
    trainer = frit.Trainer("loss.pt2", freeze="w")
    trainer.step(rows(2))
    CHANGES[change]("loss.pt2")
    trainer.step(rows(3))
    trainer.save("saved.safetensors")
    for saved in (trainer.state_dict(), safetensors.numpy.load_file("saved.safetensors")):
        np.testing.assert_array_equal(saved["w"], weight(0))
        assert not np.array_equal(saved["b"], weight(0)[0])


def train_while(interfere, *flags):
    """The pipe fills long before the last step, so the run outlasts `interfere`."""
    command = [harness.FRIT, "train", "loss.pt2", "--steps=3000", "--log_every=1", "--threads=1"]
    with subprocess.Popen(
        [*command, "--freeze=w", *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        interfere()
        _, errors = process.communicate()
    return process.returncode, errors


@each_change
def test_the_command_trains_on_what_it_read(folder, change):
    flags = "--data=data.safetensors", "--weights=weights.safetensors"
    train_while(lambda: None, *flags, "--save=undisturbed")

    def interfere():
        for name in ("loss.pt2", "data.safetensors", "weights.safetensors"):
            CHANGES[change](name)

    assert train_while(interfere, *flags, "--save=saved") == (0, "")
    assert Path("saved").read_bytes() == Path("undisturbed").read_bytes()


def write_sparse(path, tensors, zero_rows):
    """`tensors` has the first rows of x, and the rest take no room on the disk."""
    size = (len(tensors) + zero_rows) * SIZE * 4
    record = {"dtype": "F32", "shape": [len(tensors) + zero_rows, SIZE], "data_offsets": [0, size]}
    header = json.dumps({"x": record}).ljust(120).encode()
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + tensors.tobytes())
    os.truncate(path, 8 + len(header) + size)


MORE_THAN_MEMORY = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (SIZE * 4)


def test_data_may_be_larger_than_memory(folder):
    write_sparse("huge", rows(8), MORE_THAN_MEMORY)
    for data, save in [("huge", "a"), ("data.safetensors", "b")]:
        succeed("train", "loss.pt2", f"--data={data}", "--steps=4", f"--save={save}")
    assert Path("a").read_bytes() == Path("b").read_bytes()


def test_large_data_is_shuffled_row_by_row(folder):
    count = 400_000
    write_sparse("large", rows(0), count)
    result = succeed("train", "loss.pt2", "--data=large", "--steps=1", "--shuffle")
    assert f"loss {np.square(weight(0)[0]).mean():.5g}" in result.stdout


@pytest.mark.parametrize("change", ["rewritten", "truncated", "replaced", "deleted"])
def test_large_data_that_is_written_stops_training_with_a_checkpoint(folder, change):
    write_sparse("data.safetensors", rows(8), 400_000)
    status, errors = train_while(
        lambda: CHANGES[change]("data.safetensors"), "--data=data.safetensors", "--save=saved"
    )
    if change in ("replaced", "deleted"):
        assert (status, errors) == (0, "")
    else:
        assert status == 1 and "data.safetensors changed" in errors and "saved step" in errors
    assert safetensors.numpy.load_file("saved")["optimizer/runs"] > 0


def test_any_other_file_may_be_larger_than_memory(folder):
    write_sparse("huge", rows(2) + 1, MORE_THAN_MEMORY)
    Path("first.frit").write_text(f"""graph(%x: f32[{MORE_THAN_MEMORY + 2},{SIZE}]):
      %row = aten.select.int(self=%x, dim=0, index=1)
      return (%row)""")
    succeed("run", "first.frit", "--inputs=huge", "--outputs=row.npy")
    np.testing.assert_array_equal(np.load("row.npy"), rows(2)[1] + 1)


def flip(path, offset):
    contents = bytearray(Path(path).read_bytes())
    contents[offset] ^= 1
    Path(path).write_bytes(contents)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_flipped_bit_in_a_weight_is_caught(folder, is_compressed):
    if is_compressed:
        with zipfile.ZipFile("dynamic.pt2") as old, zipfile.ZipFile("loss.pt2", "w", 8) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    with zipfile.ZipFile("loss.pt2") as archive:
        entry = max(archive.infolist(), key=lambda entry: entry.file_size)
    flip("loss.pt2", entry.header_offset + entry.compress_size // 2)
    for command in [
        ["run"],
        ["check"],
        ["compile", "--output=o.fritx"],
        ["train", "--data=data.safetensors"],
    ]:
        message = refusal(command[0], "loss.pt2", *command[1:])
        assert "loss.pt2: weight 'w'" in message and "damaged" in message
    with pytest.raises(frit.Error, match=r"weight 'w'.*damaged"):
        frit.compile("loss.pt2")


def test_a_flipped_bit_in_any_tensor_of_a_checkpoint_is_caught(folder):
    train = "train", "loss.pt2", "--data=data.safetensors"
    succeed(*train, "--save=good")
    good = Path("good").read_bytes()
    (size,) = struct.unpack("<Q", good[:8])
    records = json.loads(good[8 : 8 + size])
    del records["__metadata__"]
    for name, record in records.items():
        start, end = record["data_offsets"]
        if start == end:
            continue
        shutil.copyfile("good", "bad")
        flip("bad", 8 + size + start)
        with pytest.raises(frit.Error, match=f"bad: tensor '{name}': it is damaged"):
            frit.Trainer("loss.pt2", resume="bad")
    assert "damaged" in refusal(*train, "--resume=bad", "--steps=9")
    assert "damaged" in refusal("run", "loss.pt2", "--weights=bad")


def test_a_checkpoint_that_another_program_saved_again_resumes(folder):
    trainer = frit.Trainer("loss.pt2")
    trainer.step(rows(2))
    trainer.save("first")
    edited = safetensors.numpy.load_file("first") | {"w": weight(1)}
    safetensors.numpy.save_file(edited, "edited")
    np.testing.assert_array_equal(
        frit.Trainer("loss.pt2", resume="edited").state_dict()["w"], weight(1)
    )

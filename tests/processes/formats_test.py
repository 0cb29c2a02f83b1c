"""Holds the readers and writers of tensors to NumPy's and safetensors' own."""

import json
import os
from pathlib import Path

import frit
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from tests.processes.models import expected, refusal, rows, succeed, weight

DTYPES = {"bool": "?", "u8": "u1", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}
DTYPES |= {"f16": "f2", "f32": "f4", "f64": "f8"}
INDEX = "model.safetensors.index.json"


def identity(types):
    inputs = ", ".join(f"%{name}: {type}" for name, type in types.items())
    Path("m.frit").write_text(f"graph({inputs}): return ({', '.join(f'%{n}' for n in types)})")
    return "m.frit"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_dtype_order_and_rank_goes_in_and_comes_out(folder, save):
    arrays, types = {}, {}
    for dtype, code in DTYPES.items():
        for shape in [(), (5,), (0, 3), (2, 3, 4)]:
            for byte_order, axis_order in ["<C", ">C", "<F", ">F"]:
                values = (np.arange(np.prod(shape)).reshape(shape) * 37 + 1) % 101
                name = f"x{len(arrays)}"
                arrays[name] = np.array(values, byte_order + code, order=axis_order)
                types[name] = f"{dtype}{list(shape)}"
    save("in.npz", **arrays)
    for output, load in [("o.npz", np.load), ("o.safetensors", safetensors.numpy.load_file)]:
        succeed("run", identity(types), "--inputs=in.npz", f"--outputs={output}")
        outputs = dict(load(output))
        assert outputs.keys() == arrays.keys()
        for name, array in arrays.items():
            assert outputs[name].dtype == array.dtype.newbyteorder("=")
            assert outputs[name].shape == array.shape and (outputs[name] == array).all()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("model", ["dynamic.pt2", "dynamic.onnx", "fixed.fritx"])
def test_a_npy_file_is_the_only_input_or_output(folder, model, version):
    x = rows(2 if model == "fixed.fritx" else 3)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(x), version)
    succeed("run", model, "--inputs=x.npy", "--outputs=y.NPY")
    np.testing.assert_array_equal(np.load("y.NPY", mmap_mode="r"), expected(x), strict=True)


def test_arrays_with_no_names_go_by_position(folder):
    names = list("kjihgfedcba")
    np.savez("in.npz", *range(len(names)))
    succeed("run", identity(dict.fromkeys(names, "i64[]")), "--inputs=in.npz", "--outputs=o.npz")
    assert dict(np.load("o.npz")) == {name: position for position, name in enumerate(names)}


def test_training_takes_numpy_files_too(folder):
    np.save("data.npy", rows(8))
    np.savez("weights.npz", w=weight(1), b=weight(1)[0])
    succeed("train", "loss.pt2", "--data=data.npy", "--weights=weights.npz", "--save=a")
    succeed("train", "other/loss.pt2", "--data=data.safetensors", "--save=b")
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert "safetensors" in refusal("train", "loss.pt2", "--data=data.npy", "--save=c.npz")
    with pytest.raises(frit.Error, match="safetensors"):
        frit.Trainer("loss.pt2").save("c.npz")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, 1], object), "an object array"),
        (np.zeros(2, [("descr", "f4")]), "a structured array"),
        (np.zeros(2, "c8"), "'c8' is not supported"),
        (np.zeros(2, "u4"), "'u4' is not supported"),
        (np.zeros(2, "V2"), "bfloat16"),
        (np.array(["a", "b"]), "'U1' is not supported"),
        (np.zeros(2), "must be f32[2], not f64[2]"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_by_name(folder, array, cause):
    model = identity({"x": "f32[2]"})
    np.save("x.npy", array)
    np.savez("x.npz", x=array)
    for name in ("x.npy", "x.npz"):
        message = refusal("run", model, f"--inputs={name}")
        assert f"{name}: " in message and cause in message


def test_files_that_do_not_fit_are_refused_by_name(folder):
    np.save("x.npy", np.zeros(2, "f4"))
    np.savez("x.npz", x=np.zeros(2, "f4"))
    model = identity({"x": "f32[2]", "y": "f32[2]"})
    assert "the inputs are (x, y)" in refusal("run", model, "--inputs=x.npy")
    assert "no names" in refusal("run", model, "--weights=x.npy")
    assert "holds one array, and there are 2" in refusal("run", model, "--outputs=o.npy")
    assert "'x' is bf16" in refusal("run", identity({"x": "bf16[2]"}), "--outputs=o.npz")
    torch.save({"w": torch.ones(1)}, "weights.bin")
    assert "a pickle" in refusal("run", "fixed.pt2", "--weights=weights.bin")
    for name in ("x.npy", "x.npz"):
        os.truncate(name, os.path.getsize(name) - 1)
        assert "truncated" in refusal("run", model, f"--inputs={name}")
    assert "will be a safetensors file" in succeed("run", model, "--outputs=o.csv").stderr


def test_shards_that_transformers_saved_replace_the_weights(folder):
    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    first, second = (transformers.BertModel(config).eval() for _ in range(2))
    second.save_pretrained("saved", max_shard_size="2KB")
    assert len(list(Path("saved").glob("*.safetensors"))) > 1
    tokens = torch.arange(6)[None]
    model = frit.compile(torch.export.export(first, (tokens,)), weights=f"saved/{INDEX}")
    torch.testing.assert_close(model(tokens)[0], second(tokens)[0])


def test_shards_may_be_links_as_in_a_hubs_cache(folder):
    os.mkdir("snapshot")
    for number, name in enumerate([INDEX, "shard-1.safetensors", "shard-2.safetensors"]):
        os.rename(f"other/{name}", f"other/blob{number}")
        os.symlink(f"../other/blob{number}", f"snapshot/{name}")
    flags = f"--weights=snapshot/{INDEX}", "--inputs=in.safetensors", "--outputs=y.npy"
    succeed("run", "fixed.pt2", *flags)
    np.testing.assert_array_equal(np.load("y.npy"), expected(rows(2), seed=1))


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ({"w": "absent.safetensors"}, "cannot read absent.safetensors"),
        ({"w": "shard-2.safetensors"}, "shard-2.safetensors lacks 'w'"),
        ({"w": "weights.safetensors"}, "weights.safetensors holds 'b'"),
        ({"w": "../shard-1.safetensors"}, "outside the index's folder"),
        ({"w": INDEX}, "not a safetensors file"),
        (None, "under 'weight_map'"),
    ],
)
def test_an_index_that_does_not_fit_its_shards_is_refused(folder, places, cause):
    Path(INDEX).write_text(json.dumps({"weight_map": places}))
    message = refusal("run", "fixed.pt2", f"--weights={INDEX}")
    assert f"{INDEX}: " in message and cause in message

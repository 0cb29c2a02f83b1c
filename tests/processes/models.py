"""Small files of each kind. Each model in `other/` has the same form and other weights."""

import json
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
import torch
from onnx import helper, numpy_helper

from tests import harness

# Several blocks of memory, so that a weight which is given back too early shows.
SIZE = 200


def weight(seed):
    return np.random.default_rng(seed).integers(-9, 9, (SIZE, SIZE)).astype(np.float32)


def rows(count):
    return np.arange(count * SIZE, dtype=np.float32).reshape(count, SIZE) % 5


def expected(x, seed=0):
    return x @ weight(seed) + weight(seed)[0]


class Layer(torch.nn.Module):
    """Its weight is both packed and read as it is."""

    def __init__(self, seed):
        super().__init__()
        self.w = torch.nn.Parameter(torch.from_numpy(weight(seed)))
        self.b = torch.nn.Parameter(torch.from_numpy(weight(seed)[0]))

    def forward(self, x):
        return x @ self.w + self.b


class Loss(Layer):
    def forward(self, x):
        return super().forward(x).square().mean()


def write_onnx(path, seed, batch="n"):
    weights = {"w": weight(seed), "b": weight(seed)[0]}
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Add", ["h", "b"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, SIZE])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(
        model, path, save_as_external_data=True, location=f"{path.stem}.data", size_threshold=0
    )


def write_shards(folder, seed):
    safetensors.numpy.save_file({"w": weight(seed)}, folder / "shard-1.safetensors")
    safetensors.numpy.save_file({"b": weight(seed)[0]}, folder / "shard-2.safetensors")
    places = {"w": "shard-1.safetensors", "b": "shard-2.safetensors"}
    index = {"metadata": {"total_size": 0}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def write_all(root: Path) -> Path:
    example = (torch.from_numpy(rows(2)),)
    dynamic = {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}
    for seed, folder in enumerate([root, root / "other"]):
        folder.mkdir(exist_ok=True)
        for name, module, options in [
            ("fixed", Layer(seed), {}),
            ("dynamic", Layer(seed), dynamic),
            ("loss", Loss(seed), dynamic),
        ]:
            torch.export.save(
                torch.export.export(module, example, **options), folder / f"{name}.pt2"
            )
        write_onnx(folder / "dynamic.onnx", seed)
        write_onnx(folder / "fixed.onnx", seed, batch=2)
        write_shards(folder, seed)
        tensors = {"w": weight(seed), "b": weight(seed)[0]}
        safetensors.numpy.save_file(tensors, folder / "weights.safetensors")
        safetensors.numpy.save_file({"x": rows(2)}, folder / "in.safetensors")
        safetensors.numpy.save_file({"x": rows(8) + seed}, folder / "data.safetensors")
        for command, name in [("compile", "fixed.fritx"), ("opt", "fixed.fritpb")]:
            passes = ["--passes=EmptyPass"] if command == "opt" else []
            succeed(command, folder / "fixed.pt2", f"--output={folder / name}", *passes)
    return root


def succeed(*arguments):
    result = harness.frit(*arguments)
    assert result.returncode == 0, result.stderr
    return result


def refusal(*arguments):
    """The message of a command that must fail, and change no file in the working directory."""

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    result = harness.frit(*arguments)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert contents() == before
    return result.stderr


def counting_loop(state=""):
    """Counts to its input. `state` is more lines, before the loop."""
    return f"""graph(%limit: i64[]):
      {state}
      %zero = fill_constant(shape=[], value=0, dtype=i64)
      %turns = loop(carried=[%zero], invariants=[%limit])
        block(%i: i64[], %limit: i64[]):
          %more = less_than(x=%i, y=%limit)
          return (%more)
        block(%i: i64[], %limit: i64[]):
          %next = aten.add.Scalar(self=%i, other=1)
          return (%next)
      return (%turns{", %calls" if state else ""})"""


COUNTS_CALLS = """%calls = parameter(names=["calls"], value=i64[]{0})
      %more_calls = aten.add.Scalar(self=%calls, other=1)
      assign(parameter=%calls, value=%more_calls)"""


def many_kernels(count):
    """Each has a shape of its own, so each is generated. It returns the sum of 1 to `count`."""
    lines = [f"graph(%x: f32[{count}]):", "%t0 = fill_constant(shape=[], value=0, dtype=f32)"]
    for size in range(1, count + 1):
        lines += [
            f"%s{size} = aten.slice.Tensor(self=%x, dim=0, start=0, end={size})",
            f"%r{size} = aten.sum.default(self=%s{size})",
            f"%t{size} = elementwise_add(x=%t{size - 1}, y=%r{size})",
        ]
    return "\n".join([*lines, f"return (%t{count})"])

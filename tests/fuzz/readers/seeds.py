"""Usage: seeds FOLDER. Writes small valid files, in a folder for each format."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.backend.test.loader import load_model_tests

from tests import harness
from tests.ops.inputs import INPUTS
from tests.ops.ops_test import FAMILIES, NAMESPACE

MOST_BYTES = 30_000


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(2, 2, 3)
        self.norm = torch.nn.BatchNorm2d(2)

    def forward(self, x):
        x[:, 0].add_(1)
        with torch.no_grad():
            scale = x.sum() * (x.shape[0] // 2)
        y = torch.cond(scale > 0, torch.sin, torch.cos, (self.norm(self.convolution(x)),))
        return torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y)
        )


def exports(folder):
    yield harness.export(
        Stateful(),
        (torch.randn(4, 2, 4, 4),),
        folder,
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
    )
    # One call of each op, or of each other kind of expression.
    cases = {}
    for family in FAMILIES.values():
        for case in family:
            cases.setdefault(case.partition("(")[0], case)
    cases = list(cases.values())
    for first in range(0, len(cases), 3):
        some = cases[first : first + 3]
        inputs = {
            name: x for name, x in INPUTS.items() if name in re.findall(r"\w+", " ".join(some))
        }
        yield harness.export(
            lambda tensors, some=some: [eval(case, NAMESPACE | tensors) for case in some],
            (inputs or {"x": INPUTS["x"]},),
            folder,
        )


def write_onnx(folder):
    for case in load_model_tests(kind="node"):
        model = case.model
        # Small inputs become weights, since they may decide a shape.
        for index, source in reversed(list(enumerate(model.graph.input))):
            array = case.data_sets[0][0][index]
            if index > 0 and isinstance(array, np.ndarray | np.generic) and array.nbytes < 100:
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array)))
                model.graph.initializer[-1].name = source.name
                del model.graph.input[index]
        if model.ByteSize() < 3000:
            onnx.save(model, folder / f"{case.name}.onnx")


def write_numpy(npy, npz):
    for code in ("?", "u1", ">i2", "<f4", ">f8"):
        for number, array in enumerate([np.ones((), code), np.ones((2, 3), code, order="F")]):
            stem = f"{array.dtype.name}_{number}"
            np.save(npy / stem, array)
            (np.savez_compressed if number else np.savez)(npz / stem, x=array, y=array)


def main(root):
    kinds = ("pt2", "onnx", "frit", "fritpb", "fritx", "safetensors", "npy", "npz")
    folders = {kind: root / kind for kind in kinds}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(exports(root)):
        file = {kind: folder / f"{number}.{kind}" for kind, folder in folders.items()}
        # The example's pickled tensors would be most of the file.
        model.program.example_inputs = None
        torch.export.save(model.program, file["pt2"])
        harness.save_tensors(model.inputs(), file["safetensors"])
        passes = ["--passes=EmptyPass"] if number % 4 != 3 else []
        harness.frit("opt", file["pt2"], f"--output={file['frit']}", *passes)
        harness.frit("opt", file["pt2"], f"--output={file['fritpb']}", *passes)
        harness.frit("compile", file["pt2"], f"--output={file['fritx']}")
    linear = harness.export(torch.nn.Linear(5, 20), (torch.randn(3, 5),), root)
    harness.frit("compile", linear.path, f"--output={folders['fritx']}/packed.fritx")
    write_onnx(folders["onnx"])
    write_numpy(folders["npy"], folders["npz"])
    for file in root.glob("*/*"):
        if file.stat().st_size > MOST_BYTES:
            file.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Writes a workload to the files that the contenders read. A file that exists is kept."""

import json
import warnings
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

from benchmarks import files
from benchmarks.floor import count_bytes, count_flops
from benchmarks.training_peers import pytorch_step
from benchmarks.training_settings import CHECKED_STEPS, TRAINING
from benchmarks.workloads import Workload


def eager_losses(workload: Workload, dtype: torch.dtype) -> torch.Tensor:
    model, inputs = workload.build()
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    step, _ = pytorch_step(model.to(dtype), inputs)
    return torch.tensor([step() for _ in range(CHECKED_STEPS)], dtype=torch.float64)


def export_workload(workload: Workload, directory: Path) -> None:
    """Writes the model, its inputs and eager's outputs, keyed by the graph signature's names."""
    # The expected outputs are written last, so they mark a finished export.
    if (directory / files.EXPECTED).exists():
        return
    model, inputs = workload.build()
    program = torch.export.export(model, inputs)
    signature = program.graph_signature
    directory.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, directory / files.MODEL)
    save_file(dict(zip(signature.user_inputs, inputs, strict=True)), directory / files.INPUTS)
    if workload.kind == TRAINING:
        expected = {
            "f32_losses": eager_losses(workload, torch.float32),
            "f64_losses": eager_losses(workload, torch.float64),
        }
    else:
        with torch.no_grad():
            outputs = [output.contiguous() for output in tree_leaves(model(*inputs))]
        expected = dict(zip(signature.user_outputs, outputs, strict=True))
    save_file(expected, directory / files.EXPECTED)


def export_manifest(workload: Workload, directory: Path) -> None:
    """Records the order of the outputs, which safetensors loses, and the work of one run."""
    if (directory / files.MANIFEST).exists():
        return
    program = torch.export.load(directory / files.MODEL)
    trains = workload.kind == TRAINING
    manifest = {
        "trains": trains,
        "outputs": program.graph_signature.user_outputs,
        "flops": count_flops(program, trains),
        "bytes": count_bytes(program, trains),
    }
    (directory / files.MANIFEST).write_text(json.dumps(manifest))


def export_onnx(directory: Path) -> None:
    if (directory / files.ONNX_MODEL).exists():
        return
    program = torch.export.load(directory / files.MODEL)
    # The exporter trips PyTorch's own deprecation warnings, which would land amid the table.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.onnx.export(program, f=directory / files.ONNX_MODEL, verbose=False)

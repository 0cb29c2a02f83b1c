"""Writes a workload to the files that the contenders read."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

from benchmarks import files
from benchmarks.workloads import Workload


def export_workload(workload: Workload, directory: Path) -> None:
    """Writes the model, its inputs and eager's outputs, keyed by the graph signature's names."""
    model, inputs = workload.build()
    program = torch.export.export(model, inputs)
    with torch.no_grad():
        outputs = [output.contiguous() for output in tree_leaves(model(*inputs))]
    signature = program.graph_signature
    directory.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, directory / files.MODEL)
    save_file(dict(zip(signature.user_inputs, inputs, strict=True)), directory / files.INPUTS)
    save_file(dict(zip(signature.user_outputs, outputs, strict=True)), directory / files.EXPECTED)

"""From exported entry points to one .fritx file, with no copy of the weights on the way."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping

import torch
from torch.export import ExportedProgram

from frit import _native
from frit._options import Options
from frit._runner import Runner
from frit._source import Source


def _without_weights(program: ExportedProgram) -> tuple[ExportedProgram, dict[str, torch.Tensor]]:
    """Each plain matrix becomes one expanded zero, which takes no time to save or to read."""
    state = dict(program.state_dict)
    stand_ins: dict[int, torch.Tensor] = {}
    taken = {}
    for name, weight in program.state_dict.items():
        if type(weight) is not torch.nn.Parameter or weight.dim() < 2:
            continue
        if id(weight) not in stand_ins:
            zeros = torch.zeros((), dtype=weight.dtype).expand(weight.shape)
            stand_ins[id(weight)] = torch.nn.Parameter(zeros, requires_grad=False)
            taken[name] = weight.detach()
        state[name] = stand_ins[id(weight)]
    light = copy.copy(program)
    light._state_dict = state
    return light, taken


def write(programs: Mapping[str, ExportedProgram], options: Options, path: str) -> None:
    sources, borrowed = {}, []
    for entry, program in programs.items():
        light, weights = _without_weights(program)
        borrowed.append(_native.view(list(weights.values()), list(weights)))
        tensors = _native.borrow_tensors(list(weights), borrowed[-1])
        with warnings.catch_warnings():
            # PyTorch says this of each expanded zero.
            warnings.filterwarnings("ignore", "No complete tensor found")
            sources[entry] = Source(
                light, warns=False, takes_empty_inputs=False, borrowed_weights=tensors
            )
    runner = Runner(sources, options)
    runner.save(path, next(iter(runner.entries.values())), None)

"""Exporting a module once for batches of many shapes."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

# For each of a batch's tensors, the axes whose sizes may vary.
Axes = tuple[frozenset[int], ...]


def export_varying(
    module: torch.nn.Module, batch: dict[str, Tensor], axes: Axes
) -> torch.export.ExportedProgram:
    """The module's `forward` takes `**batch`. An axis that it needs to be fixed stays so."""
    # Export matches the axes with named parameters only.
    forward = functools.wraps(module.forward)(functools.partial(module.forward))
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in batch]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    vars(module)["forward"] = forward
    shapes = [dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes]
    by_name = dict(zip(batch, shapes, strict=True))
    with _recurrent_layers_of_any_length():
        return torch.export.export(module, (), batch, dynamic_shapes=by_name, strict=False)


class SizeGuards:
    """What PyTorch assumed of the sizes and strides of a program's inputs, as it traced it."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        names = program.graph_signature.user_inputs
        nodes = program.graph.find_nodes(op="placeholder")
        inputs = [node.meta["val"] for node in nodes if node.name in names]
        self._sizes = inputs[0].fake_mode.shape_env
        text = self._sizes.produce_guards_expression(inputs, ignore_static=False)
        self._code = compile(text or "True", "<guards>", "eval")

    def admit(self, tensors: Sequence[Tensor]) -> bool:
        # These have the strides of copies, which are what is traced.
        copies = [torch.empty_like(x, device="meta") for x in tensors]
        return bool(self._sizes.evaluate_guards_expression(self._code, copies))


def _recurrent_results(x: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
    weights, *_, bidirectional, batch_first = options
    states = [hx] if torch.is_tensor(hx) else hx
    first, second = (1, 0) if batch_first else (0, 1)
    width = states[0].shape[2] * (2 if bidirectional else 1)
    output = x.new_empty(x.shape[first], x.shape[second], width).transpose(0, first)
    results = output, *(state.new_empty(state.shape) for state in states)
    # So that each needs a gradient if a weight does.
    return tuple(result + weights[0].sum().to(result.dtype) for result in results)


@contextlib.contextmanager
def _recurrent_layers_of_any_length() -> Iterator[None]:
    """Export keeps a layer whole, but finds its shapes by unrolling, which fixes its length."""
    aten, key = torch.ops.aten, torch._C.DispatchKey.CompositeImplicitAutograd
    layers = [op.input for op in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)]
    before = [dict(layer.py_kernels) for layer in layers]
    try:
        for layer in layers:
            layer.py_kernels[key] = _recurrent_results
            layer._dispatch_cache.clear()
        yield
    finally:
        for layer, kernels in zip(layers, before, strict=True):
            layer.py_kernels.clear()
            layer.py_kernels.update(kernels)
            layer._dispatch_cache.clear()

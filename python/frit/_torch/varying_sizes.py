"""Exporting a module once for batches of many shapes."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import LocalSource

from frit import _locks

# For each of a batch's tensors, the axes whose sizes may vary.
Axes = tuple[frozenset[int], ...]
# PyTorch's table of kernels is the whole process's.
_PATCHING = _locks.open_after_fork(threading.RLock())


def export_varying(
    module: torch.nn.Module, batch: dict[str, Tensor], axes: Axes
) -> torch.export.ExportedProgram:
    """The module's `forward` takes `**batch`. An axis that it needs to be fixed stays so."""
    # Export matches the axes with named parameters only.
    forward = functools.wraps(module.forward)(functools.partial(module.forward))
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in batch]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    vars(module)["forward"] = forward
    # PyTorch fixes a size of 0 or 1 in any case, and warns if it was asked not to.
    shapes = [
        {axis: torch.export.Dim.AUTO for axis in own if x.size(axis) > 1}
        for x, own in zip(batch.values(), axes, strict=True)
    ]
    by_name = dict(zip(batch, shapes, strict=True))
    with _PATCHING, _recurrent_layers_of_any_length():
        return torch.export.export(module, (), batch, dynamic_shapes=by_name, strict=False)


class SizeGuards:
    """What PyTorch assumed of the sizes and strides of a program's inputs, as it traced it."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        names = program.graph_signature.user_inputs
        nodes = program.graph.find_nodes(op="placeholder")
        inputs = [node.meta["val"] for node in nodes if node.name in names]
        self._sizes = inputs[0].fake_mode.shape_env
        sources = [LocalSource(f"t{position}") for position in range(len(inputs))]
        guards = self._sizes.produce_guards(inputs, sources, ignore_static=False)
        # PyTorch's own expression has no parentheses, so one guard's `or` would split all the rest.
        text = " and ".join(f"({guard})" for guard in guards)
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
    thread = threading.get_ident()

    def kernel(original: Any, *arguments: Any) -> Any:
        return (_recurrent_results if threading.get_ident() == thread else original)(*arguments)

    try:
        for layer in layers:
            original = layer.py_kernels.get(key, functools.partial(layer._op_dk, key))
            layer.py_kernels[key] = functools.partial(kernel, original)
            layer._dispatch_cache.clear()
        yield
    finally:
        for layer, kernels in zip(layers, before, strict=True):
            layer.py_kernels.clear()
            layer.py_kernels.update(kernels)
            layer._dispatch_cache.clear()

"""A run of nodes that Frit compiles as one model, for all the sizes that the graph is used with."""

from __future__ import annotations

import dataclasses
import functools
import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _empty_strided_cpu
from torch.fx import Node

from frit import _gpus, _locks, _memory, _native, _warnings
from frit._torch.freezing import fingerprint
from frit._torch.translation import (
    Compilation,
    NumberSlot,
    Slot,
    Translation,
    axis_order,
    hints,
    location_of,
    storage_order,
    traced_order,
)

# What an integer polynomial with quotients, minima and maxima is written with.
_PLAIN_ARITHMETIC = re.compile(r"(?:[su]\d+|Max|Min|(?:Python)?Mod|\*\*\d|\*(?!\*)|//|[-+(), \d])*")


@dataclasses.dataclass(frozen=True)
class _Input:
    name: str
    # Among the call's arguments.
    position: int
    is_number: bool
    # Each size as PyTorch traced it, in `order`. An int has one, and a number with none is
    # compiled in.
    sizes: Sequence[str] = ()
    # The axes from the outermost in memory, so that a transposed tensor is read where it is.
    order: Sequence[int] = ()


@dataclasses.dataclass(frozen=True)
class _Output:
    slot: Slot
    # None for a number.
    dtype: torch.dtype | None = None
    # The order in which the program gives the axes, and that of their strides. The two differ at
    # most in axes of one element.
    order: Sequence[int] = ()
    allocation_order: Sequence[int] = ()
    # With this shape it gets these very strides, if they are not empty.
    traced_shape: Sequence[int] = ()
    traced_strides: Sequence[int] = ()


class _Place:
    """Where a region's results go."""

    def __init__(self, device: torch.device) -> None:
        self.gpu = device.index if device.type == "cuda" else _gpus.HOST
        self.allocate = _empty_strided_cpu if self.gpu == _gpus.HOST else self._allocate_on_gpu
        self.allocate_bytes = functools.partial(torch.empty, dtype=torch.uint8, device=device)
        self._device = device

    def _allocate_on_gpu(self, shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._device)


class _Model(NamedTuple):
    region: _native.Region
    runner: _native.Runner
    # The position, shape and strides of each output that was traced with gaps.
    spread: list[tuple[int, tuple[int, ...], list[int]]]


@functools.lru_cache(1024)
def _text_of(expression: Any) -> str:
    text = str(expression)
    # Any other becomes a symbol by itself, since working it out might pin those that it has.
    return text if _PLAIN_ARITHMETIC.fullmatch(text) else f"'{text}'"


def _size_text(size: Any) -> str:
    return _text_of(size.node.expr) if isinstance(size, torch.SymInt) else str(size)


def _input_for(node: Node, position: int) -> _Input:
    traced = node.meta["val"]
    if not isinstance(traced, torch.Tensor):
        is_size = isinstance(traced, torch.SymInt)
        return _Input(node.name, position, True, [_size_text(traced)] if is_size else [])
    shape = traced.shape
    order = traced_order(node) or range(len(shape))
    return _Input(node.name, position, False, [_size_text(shape[a]) for a in order], list(order))


class Region:
    def __init__(self, graph: torch.fx.Graph, compilation: Compilation, frozen: set[int]) -> None:
        """`frozen` has the positions of the inputs that are compiled in as constants."""
        self.__name__ = "frit_region"
        self._graph = graph
        self._compilation = compilation
        self._frozen = frozen
        self._place = _Place(compilation.device)
        self._lock = _locks.open_after_fork(threading.RLock())
        self._model: _Model | None = None
        self._fingerprints: list[bytes] = []
        tags = (getattr(node.target, "tags", ()) for node in graph.nodes)
        self._is_random = any(torch.Tag.nondeterministic_seeded in own for own in tags)

    def __call__(self, *args: Any) -> list[Any]:
        model = self._model
        if model is None or self._frozen:
            model = self._model_for(args)
        region, runner, spread = model
        # The seed is drawn from PyTorch, so that torch.manual_seed governs it.
        seed = int(torch.randint(2**62, (), device="cpu")) if self._is_random else 0
        gpu = self._place.gpu
        stream = 0 if gpu == _gpus.HOST else _gpus.stream_for(self, gpu)
        outputs = _native.call_region(region, runner, args, seed, stream)
        for warning in _native.take_warnings(runner):
            _warnings.warn(warning)
        for position, shape, strides in spread:
            if (dense := outputs[position]).shape == shape:
                outputs[position] = dense.new_empty_strided(shape, strides).copy_(dense)
        return outputs

    def wait(self) -> None:
        if (model := self._model) is not None:
            _native.wait(model.runner)

    def _model_for(self, args: Sequence[Any]) -> _Model:
        options = self._compilation.options
        with self._lock:
            fingerprints = [fingerprint(args[index], options) for index in self._frozen]
            if self._model is None or fingerprints != self._fingerprints:
                # The old weights are freed first.
                self._model = None
                self._model, self._fingerprints = self._new_model(args), fingerprints
            return self._model

    def _new_model(self, args: Sequence[Any]) -> _Model:
        placeholders = self._graph.find_nodes(op="placeholder")
        inputs = [
            _input_for(node, position)
            for position, node in enumerate(placeholders)
            if position not in self._frozen
        ]
        translation = Translation(len(inputs))
        for index, each in enumerate(inputs):
            slot = NumberSlot(index) if each.is_number else Slot(index)
            stored = translation.permuted(slot, each.order, inverse=True)
            translation.results[placeholders[each.position]] = stored
        for position in sorted(self._frozen):
            translation.results[placeholders[position]] = translation.add_constant(args[position])
        for node in self._graph.nodes:
            if node.op == "call_function":
                translation.add_node(node, location_of(node))

        outputs, spread = [], []
        for node in self._graph.output_node().args[0]:
            result, traced = translation.results[node], node.meta["val"]
            if not isinstance(traced, torch.Tensor):
                outputs.append(_Output(result))
                continue
            # What follows in PyTorch may depend on eager's strides.
            shape, strides = hints(traced.shape), hints(traced.stride())
            dense_order, allocation_order = storage_order(shape, strides), axis_order(traced)
            if dense_order is None:
                if 0 not in shape and not _memory.may_repeat_elements(shape, strides):
                    spread.append((len(outputs), tuple(shape), strides))
                strides = []
            order = dense_order or allocation_order
            slot = translation.permuted(result, order)
            outputs.append(_Output(slot, traced.dtype, order, allocation_order, shape, strides))
        dtype, options = self._compilation.default_dtype, self._compilation.options
        steps = translation.steps
        return _Model(
            *_native.new_region(inputs, steps, outputs, dtype, self._place, options), spread
        )

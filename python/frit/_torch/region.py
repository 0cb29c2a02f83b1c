"""A run of nodes that Frit compiles, once for each set of shapes that it meets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx import Node

from frit import _arrays, _cache, _memory, _native
from frit._torch.freezing import fingerprint
from frit._torch.translation import (
    Built,
    Compilation,
    Translation,
    axis_order,
    hints,
    storage_order,
    traced_order,
)

# Dynamo uses one graph for every size of a dynamic axis, and each size is compiled separately.
_CACHE_SIZE = 64


@dataclasses.dataclass
class _Specialization:
    runner: _native.Runner
    # The position of each argument that the program reads, and the order of its axes in memory.
    inputs: list[tuple[int, list[int] | None]]
    allocators: list[Callable[[], torch.Tensor]]
    # The results that are numbers, by their positions.
    numbers: dict[int, Any]
    # The strides of the outputs that are not dense, by their positions.
    spread: dict[int, list[int]]


def _allocator(output: Built, traced: torch.Tensor) -> Callable[[], torch.Tensor]:
    """A function that allocates a dense tensor with the traced one's order of axes in memory."""
    dtype = getattr(torch, _arrays.DTYPE_NAMES[output.dtype])
    shape, strides = hints(traced.shape), hints(traced.stride())
    if shape == output.shape and storage_order(shape, strides) is not None:
        return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device="cpu")
    return functools.partial(
        torch.empty_permuted, output.shape, axis_order(traced), dtype=dtype, device="cpu"
    )


def _strides_with_gaps(output: Built, traced: torch.Tensor) -> list[int] | None:
    shape, strides = hints(traced.shape), hints(traced.stride())
    is_plain = shape != output.shape or 0 in shape or storage_order(shape, strides) is not None
    return None if is_plain or _memory.may_repeat_elements(shape, strides) else strides


class Region:
    def __init__(self, graph: torch.fx.Graph, compilation: Compilation, frozen: set[int]) -> None:
        """`frozen` has the positions of the inputs that are compiled in as constants."""
        self.__name__ = "frit_region"
        self._graph = graph
        self._options = compilation.options
        self._default_dtype = compilation.default_dtype
        self._frozen = frozen
        self._cache: _cache.Cache[_Specialization] = _cache.Cache(_CACHE_SIZE)
        self._fingerprints: list[bytes] = []
        self._names = [node.name for node in graph.find_nodes(op="placeholder")]
        tags = (getattr(node.target, "tags", ()) for node in graph.nodes)
        self._is_random = any(torch.Tag.nondeterministic_seeded in own for own in tags)

    def __call__(self, *args: Any) -> list[Any]:
        found = self._specialization_for(args)
        inputs = [
            args[index] if order is None else args[index].permute(order)
            for index, order in found.inputs
        ]
        outputs = [allocate() for allocate in found.allocators]
        # The seed is drawn from PyTorch, so that torch.manual_seed governs it.
        seed = int(torch.randint(2**62, (), device="cpu")) if self._is_random else 0
        arrays = _native.view(inputs, self._names)
        _native.run(found.runner, "", arrays, outputs, seed)
        for position, strides in found.spread.items():
            dense = outputs[position]
            outputs[position] = dense.new_empty_strided(dense.shape, strides).copy_(dense)
        for position, number in found.numbers.items():
            outputs.insert(position, number)
        return outputs

    def _specialization_for(self, args: Sequence[Any]) -> _Specialization:
        # repr tells 1 from 1.0, and 0.0 from -0.0.
        key: Hashable = tuple(
            (arg.shape, arg.stride(), arg.dtype) if isinstance(arg, torch.Tensor) else repr(arg)
            for arg in args
        )
        with self._cache.lock:
            cache = self._cache
            fingerprints = [fingerprint(args[index], self._options) for index in self._frozen]
            if fingerprints != self._fingerprints:
                cache.clear()
                self._fingerprints = fingerprints
            return cache.get(key) or cache.put(key, self._specialize(args))

    def _specialize(self, args: Sequence[Any]) -> _Specialization:
        translation = Translation(self._default_dtype)
        inputs = []
        placeholders = self._graph.find_nodes(op="placeholder")
        for index, (node, arg) in enumerate(zip(placeholders, args, strict=True)):
            if index in self._frozen:
                arg = translation.add_constant(arg)
            elif isinstance(arg, torch.Tensor):
                # A transposed tensor is read where it is.
                order = None if arg.is_contiguous() else storage_order(arg.shape, arg.stride())
                inputs.append((index, order))
                stored = translation.add_input(
                    arg.dtype, arg.permute(order).shape if order else arg.shape
                )
                arg = translation.permuted(stored, order or [], inverse=True)
            translation.results[node] = arg
        for node in self._graph.nodes:
            if node.op == "call_function":
                translation.add_node(node)

        values: list[_native.Value] = []
        allocators, numbers, spread = [], {}, {}
        returned: Sequence[Node] = self._graph.output_node().args[0]
        for position, node in enumerate(returned):
            result = translation.results[node]
            if not isinstance(result, Built):
                numbers[position] = result
                continue
            # What follows in PyTorch may depend on eager's strides.
            traced = node.meta["val"]
            if strides := _strides_with_gaps(result, traced):
                spread[len(values)] = strides
            values.append(
                translation.permuted(result, traced_order(node) or axis_order(traced)).value
            )
            allocators.append(_allocator(result, traced))
        _native.set_outputs(translation.program, values)
        runner = _native.compile(translation.program, self._options)
        return _Specialization(runner, inputs, allocators, numbers, spread)

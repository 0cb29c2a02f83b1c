"""The keys and values that `generate` carries from step to step, which Frit writes in place."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from frit._native import Error

# Each capacity is bound once, so a small cache should not grow often.
_CAPACITY_STEP = 256


@dataclasses.dataclass(frozen=True)
class Format:
    """Of a layer's keys, or of its values."""

    dtype: torch.dtype
    heads: int
    width: int

    def zeros(self, batch: int, capacity: int) -> Tensor:
        return torch.zeros(batch, self.heads, capacity, self.width, dtype=self.dtype)


class _Part:
    """`keys` or `values`, as transformers reads and sets them: the positions in use."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, layer: GrowingLayer, _owner: type | None = None) -> Tensor:
        return layer.buffers[self._index][:, :, : layer.lengths[self._index]]

    def __set__(self, layer: GrowingLayer, tensor: Tensor | None) -> None:
        if tensor is None:
            return
        buffer = layer.buffers[self._index]
        layer.lengths[self._index] = tensor.size(2)
        # Cropping only forgets the last positions.
        if not tensor.is_set_to(buffer[:, :, : tensor.size(2)]):
            layer.buffers[self._index] = tensor
            layer.room = None


class GrowingLayer(DynamicLayer):  # type: ignore[misc, no-untyped-call, unused-ignore]
    """A `DynamicLayer` with room to spare, so that beams, cropping and copying work as usual."""

    keys: Any = _Part(0)
    values: Any = _Part(1)

    def __init__(self, formats: Sequence[Format], batch: int) -> None:
        self.formats = formats
        self.buffers = [each.zeros(batch, 0) for each in formats]
        self.lengths = [0, 0]
        # The buffers' batch and capacity. None if transformers has replaced one.
        self.room: tuple[int, int] | None = None
        super().__init__()
        self.dtype, self.device, self.is_initialized = formats[0].dtype, torch.device("cpu"), True

    def get_seq_length(self) -> int:
        return self.lengths[0]

    def reset(self) -> None:
        self.lengths = [0, 0]

    def move_to(self, batch: int, capacity: int) -> None:
        length = self.lengths[0]
        for index, old in enumerate(self.buffers):
            if length > 0 and old.size(0) != batch:
                raise Error(f"the cache has a batch of {old.size(0)}, and the input of {batch}")
            self.buffers[index] = self.formats[index].zeros(batch, capacity)
            if length > 0:
                self.buffers[index][:, :, :length] = old[:, :, :length]
        self.room = (batch, capacity)


def layers_of(cache: Cache, formats: Sequence[Format], batch: int) -> list[GrowingLayer]:
    """Takes over whatever cache `generate` or the caller has made, with what it holds."""
    if (
        cache.layers
        and isinstance(first := cache.layers[0], GrowingLayer)
        and first.formats == formats[:2]
    ):
        return cache.layers  # type: ignore[return-value, unused-ignore]
    length = int(cache.get_seq_length())
    layers = [GrowingLayer(formats[i : i + 2], batch) for i in range(0, len(formats), 2)]
    if length > 0:
        if len(cache.layers) != len(layers):
            raise Error(f"the cache has {len(cache.layers)} layers, and the model {len(layers)}")
        for layer, given in zip(layers, cache.layers, strict=True):
            keys, values = getattr(given, "keys", None), getattr(given, "values", None)
            if keys is None or values is None or keys.size(2) < length:
                raise Error("the cache has dropped some of its positions; start from an empty one")
            layer.keys, layer.values = keys[:, :, :length], values[:, :, :length]
    cache.layers = list(layers)
    cache.layer_class_to_replicate = None
    return layers


def make_room(layers: Sequence[GrowingLayer], batch: int, length: int) -> int:
    """Returns the capacity. It grows by a quarter, so copying takes linear time in all."""
    room = layers[0].room
    if room is None or room[0] != batch or room[1] < length:
        room = (
            batch,
            -(-max(length, layers[0].lengths[0] * 5 // 4) // _CAPACITY_STEP) * _CAPACITY_STEP,
        )
    for layer in layers:
        if layer.room != room:
            layer.move_to(*room)
    return room[1]

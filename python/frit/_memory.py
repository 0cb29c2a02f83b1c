"""Finds inputs that overlap in memory, which a program would treat as separate tensors."""

from __future__ import annotations

import sys
import types
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy

from frit._native import Error

# Bounds NumPy's search for a common element, which is hard only for contrived strides.
_MOST_WORK = 100_000


class _Place(NamedTuple):
    start: int
    end: int
    position: int
    shape: Sequence[int]
    # In bytes.
    strides: Sequence[int]
    width: int


def _place_of(value: Any, position: int) -> _Place | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if (
            value.layout != torch.strided
            or not (value.is_cpu or value.is_cuda)
            or value._is_zerotensor()
        ):
            return None
        width = value.element_size()
        # data_ptr() would count as a write to a frozen weight.
        address = torch._C._data_address(value) + value.storage_offset() * width
        if value.is_contiguous() and (size := value.nbytes):
            return _Place(address, address + size, position, (size // width,), (width,), width)
        strides = [stride * width for stride in value.stride()]
    elif hasattr(value, "__dlpack__"):
        try:
            value = value if isinstance(value, numpy.ndarray) else numpy.from_dlpack(value)
        except (BufferError, RuntimeError):
            return None
        address, strides, width = value.ctypes.data, list(value.strides), value.itemsize
    else:
        return None
    start, end = address, address + width
    for size, stride in zip(value.shape, strides, strict=True):
        if size == 0:
            return None
        if stride < 0:
            start += (size - 1) * stride
        else:
            end += (size - 1) * stride
    return _Place(start, end, position, value.shape, strides, width)


def may_repeat_elements(shape: Sequence[int], strides: Sequence[int], width: int = 1) -> bool:
    reach = width
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _overlap(*places: _Place) -> bool:
    def array_at(place: _Place) -> Any:
        interface = {
            "data": (place.start, True),
            "shape": tuple(place.shape),
            "strides": tuple(map(abs, place.strides)),
            "typestr": f"|V{place.width}",
            "version": 3,
        }
        return numpy.asarray(types.SimpleNamespace(__array_interface__=interface))

    try:
        return bool(numpy.shares_memory(*map(array_at, places), _MOST_WORK))
    except RuntimeError:
        return True


def check_apart(names: Sequence[str], inputs: Sequence[Any], changed: Collection[int]) -> None:
    """Refuses a call in which the model's writes to one input would show in another."""
    open_places: list[_Place] = []
    for place in sorted(filter(None, map(_place_of, inputs, range(len(inputs))))):
        if place.position in changed and may_repeat_elements(
            place.shape, place.strides, place.width
        ):
            raise Error(
                f"the model changes '{names[place.position]}' in place, whose elements share "
                "memory with each other: pass a copy"
            )
        open_places = [other for other in open_places if other.end > place.start]
        for other in open_places:
            written, read = (other, place) if other.position in changed else (place, other)
            if written.position in changed and _overlap(written, read):
                raise Error(
                    f"the model changes '{names[written.position]}' in place, which shares memory "
                    f"with '{names[read.position]}': pass a copy of one"
                )
        open_places.append(place)

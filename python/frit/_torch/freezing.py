"""Tells whether a weight that is compiled in still has its value, mostly without reading it.

A tensor's `_version` misses fused optimizers, `.data` and NumPy. But each writer needs the
storage's address, and PyTorch ends a storage's copy-on-write state whenever it hands that out for
writing. With no other copy, that state costs nothing and moves nothing.
"""

import ctypes
import functools
from typing import Any

import numpy
import torch

from frit import _gpus, _native
from frit._options import Options

_SMALL_BYTES = 4096
_SAMPLES = 32


def _holders(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata), tensor._use_count()


@functools.cache
def _holders_of_a_new_tensor() -> tuple[int, int]:
    return _holders(torch.empty(1, device="cpu"))


def _may_have_other_writers(weight: torch.Tensor) -> bool:
    """Memory that NumPy or a file shares shows as not resizable, and DLPack as a holder."""
    storage = weight.untyped_storage()
    is_held = _holders(weight) != _holders_of_a_new_tensor()
    # PyTorch calls every CUDA storage shared.
    is_shared = weight.is_cpu and storage.is_shared()
    return is_held or not storage.resizable() or is_shared or storage.nbytes() == 0


def _identity(weight: torch.Tensor) -> tuple[Any, ...]:
    version = 0 if weight.is_inference() else weight._version
    view = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype
    return torch._C._data_address(weight), view, version


class _Watch:
    def __init__(self, weight: torch.Tensor, checksums: bytes) -> None:
        self.checksums = checksums
        torch._lazy_clone(weight.detach())
        self._identity = _identity(weight)
        # This sample catches a writer that kept a raw address. It covers all of a small weight, and
        # parts of a large one. Reading a GPU's memory would make each call wait.
        size = weight.untyped_storage().nbytes() if weight.is_cpu else 0
        memory = numpy.frombuffer((ctypes.c_char * size).from_address(self._identity[0]), "u1")
        if size > _SMALL_BYTES:
            memory = memory[: size // 8 * 8].view("u8")[:: size // 8 // _SAMPLES | 1]
        self._parts, self._sample = memory, memory.tobytes()

    def holds(self, weight: torch.Tensor) -> bool:
        return (
            torch._C._is_cow_tensor(weight)
            and _identity(weight) == self._identity
            and self._parts.tobytes() == self._sample
        )


def fingerprint(weight: torch.Tensor, options: Options) -> bytes:
    """A value that stays the same for as long as the weight's elements do."""
    # The record is kept on the storage, since every region that reads it must see the same one.
    storage = weight.untyped_storage()
    watch: _Watch | None = getattr(storage, "_frit_watch", None)
    if watch is not None and watch.holds(weight):
        return watch.checksums
    storage._frit_watch = None
    # In the order of memory, which needs no copy.
    order = sorted(range(weight.dim()), key=weight.stride, reverse=True)
    array = _native.view([_gpus.on_host(weight.detach().permute(order))], ["a weight"])
    # The same bytes in another layout are other elements.
    layout = [axis for axis in order if weight.size(axis) > 1], weight.shape, weight.dtype
    checksums = _native.checksums(array, options) + repr(layout).encode()
    del array
    if not _may_have_other_writers(weight):
        storage._frit_watch = _Watch(weight, checksums)
    return checksums

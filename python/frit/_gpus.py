"""Calls on CUDA tensors, which are enqueued on PyTorch's current stream and not waited for."""

from __future__ import annotations

import atexit
import importlib
import sys
import weakref
from typing import Any, Protocol

from frit._native import Error

# What stands for no GPU.
HOST = -1


class Enqueuer(Protocol):
    def wait(self) -> None: ...


_enqueuers: weakref.WeakSet[Enqueuer] = weakref.WeakSet()


def stream_for(enqueuer: Enqueuer, gpu: int) -> int:
    """The stream to enqueue on. `synchronize` will wait for the enqueuer."""
    _enqueuers.add(enqueuer)
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))


def synchronize() -> None:
    """Waits for every call on CUDA tensors, and raises a failure that no call has reported yet."""
    failures = []
    for enqueuer in list(_enqueuers):
        try:
            enqueuer.wait()
        except Error as error:
            failures.append(str(error))
    if failures:
        raise Error("\n".join(dict.fromkeys(failures)))


def as_dense_tensor(array: Any, order: list[int]) -> Any:
    """Another library's array is handed to PyTorch, which orders the two libraries' streams."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise Error("an array on a GPU needs PyTorch, which allocates the outputs") from None
    tensor = array.detach().resolve_neg() if torch.is_tensor(array) else torch.from_dlpack(array)
    return (tensor.permute(order) if order else tensor).contiguous()


def on_host(value: Any) -> Any:
    return value.detach().cpu() if getattr(value, "is_cuda", False) else value


@atexit.register
def _report_at_exit() -> None:
    try:
        synchronize()
    except Error as error:
        print(f"frit: warning: {error}", file=sys.stderr)

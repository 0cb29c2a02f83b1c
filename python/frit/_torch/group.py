"""Frit's exchanges of host memory, as collectives of torch.distributed."""

import atexit
import ctypes
import datetime
from typing import Any

import torch
from torch import distributed

from frit import _arrays, _native

# As `Exchange::Kind` numbers them.
_ALL_REDUCE, _REDUCE_SCATTER, _ALL_GATHER, _BROADCAST = range(4)


def _tensor_at(address: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype)


class _Engine:
    """The extension calls `begin` and `wait`. Each returns why it has failed, or None."""

    def __init__(self, group: Any) -> None:
        self._group = group
        # By the address of its result.
        self._under_way: dict[int, Any] = {}

    def begin(self, kind: int, dtype: str, count: int, source: int, result: int, root: int) -> Any:
        element = getattr(torch, _arrays.DTYPE_NAMES[dtype])
        ranks = self._group.size()
        own = _tensor_at(source, count * (ranks if kind == _REDUCE_SCATTER else 1), element)
        out = _tensor_at(result, count * (ranks if kind == _ALL_GATHER else 1), element)
        options = {"group": self._group, "async_op": True}
        try:
            if kind == _ALL_REDUCE:
                ctypes.memmove(result, source, out.nbytes)
                work = distributed.all_reduce(out, **options)
            elif kind == _REDUCE_SCATTER:
                work = distributed.reduce_scatter(out, list(own.chunk(ranks)), **options)
            elif kind == _ALL_GATHER:
                work = distributed.all_gather(list(out.chunk(ranks)), own, **options)
            else:
                work = distributed.broadcast(out, root, **options)
        except (RuntimeError, ValueError) as error:
            return str(error)
        self._under_way[result] = work
        return None

    def wait(self, result: int) -> Any:
        try:
            self._under_way.pop(result).wait()
        except RuntimeError as error:
            return str(error)
        return None

    def leave(self, owns_default_group: bool) -> None:
        if distributed.is_initialized():
            if not _native.leave_ranks():
                return
            distributed.destroy_process_group(None if owns_default_group else self._group)
        # This ends gloo's threads. One that frees a tensor while Python shuts down would abort.
        del self._group


def join() -> tuple[int, int]:
    timeout = datetime.timedelta(seconds=_native.rank_timeout())
    if owns_default_group := not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=timeout)
    # A group of its own keeps these exchanges apart from the program's, which may be NCCL's.
    group = distributed.new_group(backend="gloo", timeout=timeout)
    engine = _Engine(group)
    _native.join_engine(group.rank(), group.size(), engine)
    atexit.register(engine.leave, owns_default_group)
    return group.rank(), group.size()

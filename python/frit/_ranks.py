"""The processes that `torchrun` or `mpirun` has started to train together."""

import functools
import importlib
import os
import sys

from frit import _native

ALONE = 0, 1


def _is_under_torch() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@functools.cache
def _join_torch() -> tuple[int, int]:
    rank, ranks = importlib.import_module("frit._torch.group").join()
    return rank, ranks


def join() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if _is_under_torch():
        return _join_torch()
    return _native.join_mpi()

"""Locks that are unlocked in a forked child, which lacks the threads that held them."""

import os
import weakref
from typing import Any, TypeVar

_locks: weakref.WeakSet[Any] = weakref.WeakSet()

AnyLock = TypeVar("AnyLock")


def open_after_fork(lock: AnyLock) -> AnyLock:
    _locks.add(lock)
    return lock


def _open_all() -> None:
    for lock in _locks:
        # This succeeds on a reentrant lock that the forking thread holds, and will release.
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_open_all)

"""A bounded cache of compiled programs."""

import collections
import contextlib
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

from frit import _locks
from frit._options import check_integer

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Cache(Generic[K, T]):
    """Drops the entry that was used longest ago. Only `put` needs the lock."""

    def __init__(self, size: int) -> None:
        check_integer("cache_size", size, least=1)
        # Held while compiling, so that threads which miss together compile once.
        self.lock = _locks.open_after_fork(threading.RLock())
        self.size = size
        self._entries: collections.OrderedDict[K, T] = collections.OrderedDict()

    def get(self, key: K) -> T | None:
        entry = self._entries.get(key)
        if entry is not None and len(self._entries) > 1:
            with contextlib.suppress(KeyError):
                self._entries.move_to_end(key)
        return entry

    def put(self, key: K, entry: T) -> T:
        self._entries[key] = entry
        if len(self._entries) > self.size:
            self._entries.popitem(last=False)
        return entry

    def items(self) -> list[tuple[K, T]]:
        return list(self._entries.copy().items())

    def drop(self, key: K) -> None:
        del self._entries[key]

    def clear(self) -> None:
        self._entries.clear()

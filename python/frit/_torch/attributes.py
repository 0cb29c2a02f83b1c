"""Notices changes to what a trace of a module has built in, such as `training` or a config."""

import operator
import types
from collections.abc import Collection, Hashable
from typing import Any

import numpy
import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, numpy.generic)
# An object that is deeper or larger than this is more likely a data set or a logger than a setting.
_MOST_DEPTH = 4
_MOST_ITEMS = 4096


def _table_of(value: Any) -> dict[Any, Any] | Collection[Any] | None:
    if isinstance(value, dict | list | tuple | set):
        return value
    is_code = isinstance(value, type | types.ModuleType | types.FunctionType | types.MethodType)
    return None if is_code else getattr(value, "__dict__", None)


def _entries(table: dict[Any, Any] | Collection[Any]) -> dict[Any, Any]:
    return dict(table) if isinstance(table, dict) else dict(enumerate(table))


def _state_of(x: Tensor | numpy.ndarray, is_weight: bool) -> Hashable:
    if isinstance(x, numpy.ndarray):
        return x.tobytes()
    # A step has its own copy of each parameter and buffer.
    version = None if is_weight or x.is_inference() else x._version
    hooks = (tuple(each or ()) for each in (x._backward_hooks, x._post_accumulate_grad_hooks))
    return version, x.requires_grad, *hooks


class Attributes:
    """A snapshot of the attributes of a module and its submodules, and of what those contain."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._tables: list[tuple[str, Any, dict[Any, Any]]] = []
        self._arrays: list[tuple[str, Any, bool, Hashable]] = []
        self._weights = {id(x) for x in (*module.parameters(), *module.buffers())}
        modules = dict(module.named_modules())
        self._seen = set(map(id, modules.values()))
        for path, inner in modules.items():
            self._watch(path, vars(inner), 0)

    def _watch(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if torch.is_tensor(value) or (
            isinstance(value, numpy.ndarray) and value.size <= _MOST_ITEMS
        ):
            is_weight = id(value) in self._weights
            self._arrays.append((path, value, is_weight, _state_of(value, is_weight)))
            return
        table = _table_of(value)
        if table is None or depth > _MOST_DEPTH or len(table) > _MOST_ITEMS:
            return
        entries = _entries(table)
        self._tables.append((path, table, entries))
        for name, item in entries.items():
            self._watch(f"{path}.{name}".lstrip("."), item, depth + 1)

    def changed(self, only_plain: bool = False) -> list[str]:
        """With `only_plain`, just the numbers, flags and strings that have another value."""
        names = []
        for path, table, before in self._tables:
            now = table.values() if isinstance(table, dict) else table
            # A shortcut, since this runs in every step and most tables are empty.
            if len(now) == len(before) and not (
                before and any(map(operator.is_not, now, before.values()))
            ):
                continue
            after = _entries(table)
            for name in before | after:
                old, new = before.get(name), after.get(name)
                is_plain = isinstance(old, _PLAIN)
                differs = repr(old) != repr(new) if is_plain else old is not new
                if differs and (is_plain or not only_plain):
                    names.append(f"{path}.{name}".lstrip("."))
        if not only_plain:
            names += [path for path, x, kind, was in self._arrays if _state_of(x, kind) != was]
        return names

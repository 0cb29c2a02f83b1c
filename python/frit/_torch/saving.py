"""Writes an ExportedProgram as a .pt2 file, even where `torch.export.save` alone cannot."""

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import threading
from collections.abc import Iterator
from typing import IO, Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

from frit import _locks
from frit._native import UnsupportedError
from frit._torch import missing_ops, subclasses

_patching = _locks.open_after_fork(threading.Lock())


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    kind = collections.namedtuple("Outputs", fields)  # type: ignore[misc]
    pytree._register_namedtuple(kind, serialized_type_name=f"frit.{'.'.join(fields)}")
    return kind


def _with_saved_types(tree: Any) -> Any:
    """Gives a serialised name to each tuple with fields that lacks one, such as `topk`'s result."""

    def lacks_name(node: Any) -> bool:
        saved = pytree.SUPPORTED_SERIALIZED_TYPES.get(type(node))
        is_named = saved and saved.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND
        return isinstance(node, tuple) and hasattr(node, "__match_args__") and not is_named

    def replace(node: Any) -> Any:
        if not lacks_name(node):
            return node
        return _named_tuple(node.__match_args__)(*map(_with_saved_types, node))

    return pytree.tree_map(replace, tree, is_leaf=lacks_name)


def _saveable(spec: pytree.TreeSpec) -> pytree.TreeSpec:
    try:
        pytree.treespec_dumps(spec)
    except NotImplementedError:
        return pytree.tree_structure(_with_saved_types(spec.unflatten([0] * spec.num_leaves)))
    return spec


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """Saving spends most of its time on a self-check whose result it drops, and on collecting."""
    collects = gc.isenabled()
    gc.disable()
    try:
        with _patching, mock.patch.object(serialize, "canonicalize", lambda program, *_: program):
            yield
    finally:
        if collects:
            gc.enable()


def save(program: torch.export.ExportedProgram, file: IO[bytes]) -> None:
    program = missing_ops.decomposed(subclasses.unwrapped(program))
    top, *others = program.module_call_graph
    signature = dataclasses.replace(
        top.signature,
        in_spec=_saveable(top.signature.in_spec),
        out_spec=_saveable(top.signature.out_spec),
    )
    program = copy.copy(program)
    program._module_call_graph = [dataclasses.replace(top, signature=signature), *others]
    # Frit does not read them, and they may be large or have types that cannot be pickled.
    program._example_inputs = None
    try:
        with _hurried():
            torch.export.save(program, file)
    except (RuntimeError, ValueError, TypeError) as error:
        raise UnsupportedError(f"torch.export.save cannot write the program: {error}") from error

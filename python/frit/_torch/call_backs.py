"""Computes a user's own op with PyTorch, in the middle of a compiled run."""

import functools
import json
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

from frit import _arrays, _native
from frit._native import UnsupportedError

# A program can name any op, so only those that a caller has asked for are run.
_allowed: dict[str, torch._ops.OpOverload] = {}


def allow(name: str) -> None:
    try:
        op: Any = functools.reduce(getattr, name.split("."), torch.ops)
    except AttributeError:
        raise UnsupportedError(f"PyTorch has no op {name}: import what defines it") from None
    if op._schema.is_mutable or op.is_view:
        raise UnsupportedError(f"{name} cannot be called back, since it changes or views a tensor")
    _allowed[name] = op


def _argument(union: Any, operands: Iterator[torch.Tensor]) -> Any:
    """Reads one of a node's arguments as a .pt2 file has it."""
    kind, value = next(iter(union.items()))
    if kind in ("as_tensor", "name"):
        return next(operands)
    if kind in ("as_sym_int", "as_sym_float", "as_sym_bool"):
        return next(operands).item()
    if kind.startswith("as_sym_"):
        return [next(operands).item() for _ in value]
    if kind.endswith("tensors"):
        return [_argument(item, operands) for item in value]
    if kind == "as_optional_tensor":
        return _argument(value, operands)
    if kind == "as_scalar_type":
        return serialize._SERIALIZE_TO_TORCH_DTYPE[value]
    if kind == "as_device":
        return torch.device("cpu")
    # JSON has no infinity, which is a string there.
    if kind.startswith("as_float"):
        return pytree.tree_map(float, value)
    return None if kind == "as_none" else value


def _call(name: str, node: str, operands: _native.Tensors, results: _native.Tensors) -> str | None:
    if name not in _allowed:
        return "it was not asked for with call_back=True"
    try:
        copies = _arrays.copy_out(operands, True, lambda _: True)
        tensors = (copies[str(position)] for position in range(len(copies)))
        arguments = {each["name"]: _argument(each["arg"], tensors) for each in json.loads(node)}
        with torch.no_grad():
            given = pytree.tree_leaves(_allowed[name](**arguments))
        if len(given) != len(_native.list_tensors(results)):
            return f"it gave {len(given)} results, which is not as many as when it was exported"
        for position, tensor in enumerate(given):
            _native.copy_tensor_in(results, str(position), _native.view([tensor], ["a result"]))
    except Exception as error:
        return "".join(traceback.format_exception(error, limit=-1)).strip()
    return None


_native.set_call_back(_call)

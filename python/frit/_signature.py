"""How a call's arguments become a program's inputs, and its outputs the call's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from frit._native import Error
from frit._pt2_layouts import Layout

Values = list[Any] | tuple[Any, ...]


class Signature:
    """Inputs go by position or by name. One output is returned as it is, and more as a tuple."""

    def __init__(self, names: Sequence[str], is_symbolic: bool = False) -> None:
        self.names = tuple(names)
        self.is_symbolic = is_symbolic
        # Buffers that a state_dict leaves out.
        self.transient_buffers: frozenset[str] = frozenset()
        self.complex_weights: frozenset[str] = frozenset()
        self.layouts: list[Layout] = []
        # The ops of the model that are a user's own.
        self.custom_ops: frozenset[str] = frozenset()

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Values:
        """In the order of `names`."""
        if not kwargs and len(args) == len(self.names):
            return args
        return self.order(bind(self.names, args, kwargs))

    def order(self, inputs: Mapping[str, Any]) -> Values:
        check_names(self.names, inputs, required=self.names)
        return [inputs[name] for name in self.names]

    def result(self, outputs: list[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def changed_inputs(self, found: list[tuple[str, int]]) -> dict[int, int]:
        """The position of each input that a program changes, with that of its new value."""
        return {}


def bind(names: Sequence[str], args: Values, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if len(args) > len(names):
        raise Error(f"{len(args)} inputs were given by position, to ({', '.join(names)})")
    bound = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in bound:
            raise Error(f"input '{name}' was given both by position and by name")
    return {**bound, **kwargs}


def check_names(names: Sequence[str], given: Mapping[str, Any], required: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise Error(f"no input is named '{name}'; the inputs are ({', '.join(names)})")
    for name in required:
        if name not in given:
            raise Error(f"input '{name}' is missing; the inputs are ({', '.join(names)})")


def check_present(names: Sequence[str], inputs: Values) -> None:
    for name, value in zip(names, inputs, strict=True):
        if value is None:
            raise Error(f"input '{name}' is missing")


def split_labels(
    args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """For a loss that Frit adds. Its labels go by name, or else last."""
    others = dict(kwargs)
    if "labels" in others:
        labels = others.pop("labels")
        return args, others, labels
    if len(args) < 2 or others:
        raise Error("input 'labels' is missing")
    return args[:-1], others, args[-1]

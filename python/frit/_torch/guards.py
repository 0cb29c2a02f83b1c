"""Conditions that a traced graph depends on, which Dynamo does not check before it reuses one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._guards import Guard, Source, TracingContext


def _add(builder: GuardBuilder, guard: Guard, holds: Callable[[Any], bool], what: str) -> None:
    add = builder.get_guard_manager(guard).add_lambda_guard
    reasons = [f"{guard.name} has another {what}"]
    try:
        add(holds, reasons, guard.user_stack)
    except TypeError:
        # Older versions of PyTorch take no stack.
        add(holds, reasons)


def _require_offset(source: Source, offset: int) -> None:
    def storage_offset(builder: GuardBuilder, guard: Guard) -> None:
        _add(builder, guard, lambda x: x.storage_offset() == offset, "storage offset")

    install_guard(source.make_guard(storage_offset))


def guard_storage_offsets(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> None:
    for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        source = getattr(node, "_dynamo_source", None)
        if source is not None and torch.is_tensor(value) and value.layout == torch.strided:
            _require_offset(source, value.storage_offset())


def _signs_of_zeros(value: Any) -> list[float]:
    if isinstance(value, list | tuple):
        return [sign for item in value for sign in _signs_of_zeros(item)]
    return [math.copysign(1, value)] if isinstance(value, float) and value == 0 else []


def guard_signs_of_zeros() -> None:
    """Dynamo compares a constant with ==, which cannot tell 0.0 from -0.0."""

    def sign_of_zero(builder: GuardBuilder, guard: Guard) -> None:
        value = builder.get(guard if hasattr(guard.originating_source, "get_value") else guard.name)
        if signs := _signs_of_zeros(value):
            _add(builder, guard, lambda x: _signs_of_zeros(x) == signs, "sign")

    by_equality = (GuardBuilder.CONSTANT_MATCH, GuardBuilder.EQUALS_MATCH)
    for guard in list(TracingContext.get().guards_context.dynamo_guards):
        if guard.inner_create_fn() in by_equality:
            install_guard(guard.originating_source.make_guard(sign_of_zero))

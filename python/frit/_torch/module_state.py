"""What a module's step depends on besides its batch."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def tensors_of(module: torch.nn.Module) -> Tensors:
    """Its parameters and buffers, the tied ones under each of their names."""
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(parameters) | dict(module.named_buffers(remove_duplicate=False))


def copies_of(
    tensors: Mapping[str, Tensor], devices: Mapping[str, torch.device] | None = None
) -> Tensors:
    """Each goes to the device for its name, if there is one. Tied tensors share one copy."""
    places = {id(x): (x, (devices or {}).get(name, x.device)) for name, x in tensors.items()}
    copies = {key: x.detach().to(device, copy=True) for key, (x, device) in places.items()}
    return {name: copies[id(x)] for name, x in tensors.items()}


def gpus_of(module: torch.nn.Module) -> list[int]:
    return sorted({x.device.index for x in tensors_of(module).values() if x.is_cuda})


def autocast_dtypes() -> tuple[torch.dtype | None, ...]:
    return tuple(
        torch.get_autocast_dtype(each) if torch.is_autocast_enabled(each) else None
        for each in ("cpu", "cuda")
    )


@contextlib.contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Undoes assignments to attributes, and draws of random numbers."""
    tables = [t for m in module.modules() for t in (vars(m), m._parameters, m._buffers)]
    contents = [dict(table) for table in tables]
    try:
        with torch.random.fork_rng(devices=gpus_of(module)):
            yield
    finally:
        for table, before in zip(tables, contents, strict=True):
            table.clear()
            table.update(before)


@contextlib.contextmanager
def holding(module: torch.nn.Module, values: Mapping[str, Tensor]) -> Iterator[None]:
    """Within the block, the module's tensors hold copies of `values`, and keep their hooks."""
    tensors = {id(x): (x, values[name]) for name, x in tensors_of(module).items() if name in values}
    before = [(x, x.data, x.grad, x.requires_grad) for x, _ in tensors.values()]
    try:
        for x, value in tensors.values():
            x.grad, x.data = None, value.to(x.device, copy=True)
        # The cache holds casts of the previous values.
        torch.clear_autocast_cache()
        with restoring(module):
            yield
    finally:
        torch.clear_autocast_cache()
        for x, data, grad, requires_grad in before:
            # A write may have given a buffer a history, which the next pass would follow.
            if x.requires_grad and not requires_grad:
                (x._base if x._is_view() else x).detach_()
            if x.is_leaf:
                x.requires_grad_(requires_grad)
            x.data, x.grad = data, grad

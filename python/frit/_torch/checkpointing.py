"""What a module's use of torch.utils.checkpoint, or a memory budget, means for tracing it."""

import contextlib
import functools
import tempfile
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import checkpoint

from frit import _locks

_PATCHING = _locks.open_after_fork(threading.RLock())
_LEAST_SPILLED_BYTES = 1 << 20


@contextlib.contextmanager
def _intercepting(reentrant: Callable[..., Any], other: Callable[..., Any]) -> Iterator[None]:
    """Each gets the original first. `checkpoint` itself may have been imported by name."""
    thread = threading.get_ident()

    def call(replacement: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.get_ident() == thread
        return replacement(original, *args, **kwargs) if is_ours else original(*args, **kwargs)

    with _PATCHING:
        function = checkpoint.CheckpointFunction
        generator = checkpoint._checkpoint_without_reentrant_generator
        vars(checkpoint).update(
            CheckpointFunction=types.SimpleNamespace(
                apply=functools.partial(call, reentrant, function.apply)
            ),
            _checkpoint_without_reentrant_generator=functools.partial(call, other, generator),
        )
        try:
            yield
        finally:
            vars(checkpoint).update(
                CheckpointFunction=function, _checkpoint_without_reentrant_generator=generator
            )


def noticing_checkpoints(notice: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        notice()
        return original(*args, **kwargs)

    return _intercepting(call, call)


def without_checkpoints() -> contextlib.AbstractContextManager[None]:
    """Frit chooses for itself what to compute again, so a trace has just the plain function."""
    return _intercepting(
        lambda _, function, _preserve, *args: function(*args),
        lambda *_args, **_kwargs: (step for step in [None]),
    )


@contextlib.contextmanager
def saving_to_disk() -> Iterator[None]:
    """PyTorch's step only checks a trace, and must not take the memory that Frit's is to save."""
    with tempfile.TemporaryFile() as file:

        def pack(x: Tensor) -> Any:
            owner = x if x._base is None else x._base
            is_plain = type(x) is Tensor and x.layout == torch.strided and not x.is_complex()
            if owner.is_leaf or not is_plain or x.nbytes < _LEAST_SPILLED_BYTES:
                return x.detach()
            position = file.seek(0, 2)
            file.write(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            return position, torch.empty_like(x, device="meta"), x.device

        def unpack(saved: Any) -> Tensor:
            if torch.is_tensor(saved):
                return saved
            position, like, device = saved
            elements = torch.empty(like.nbytes, dtype=torch.uint8)
            file.seek(position)
            file.readinto(elements.numpy().data)
            dense = elements.view(like.dtype).view(like.shape)
            return torch.empty_like(like, device=device).copy_(dense)

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            yield

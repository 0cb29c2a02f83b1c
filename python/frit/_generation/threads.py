"""Keeps PyTorch's threads out of the way of Frit's."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch


def on_one_torch_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """After each parallel op on the logits, PyTorch's threads would spin through the next step."""
    # `torch.set_num_threads` would also set the default of every thread that starts meanwhile.
    set_for_this_thread = ctypes.CDLL(torch._C.__file__).omp_set_num_threads

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        threads = torch.get_num_threads()
        if kwargs.get("assistant_model") is None:
            set_for_this_thread(1)
        try:
            return function(*args, **kwargs)
        finally:
            set_for_this_thread(threads)

    return call

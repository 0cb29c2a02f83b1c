"""Warnings, which point at the caller's own code."""

import os
import sys
import warnings
from types import FrameType


class FallbackWarning(UserWarning):
    """Under torch.compile, an op runs in PyTorch."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


_fallen_back: set[str] = set()


def warn_of_fallback(op_name: str, message: str) -> None:
    """Once for each op, however many graphs have it."""
    if op_name not in _fallen_back:
        warn(message, FallbackWarning)
        _fallen_back.add(op_name)

"""Frit compiles PyTorch and ONNX models to fast code. docs/python.md is the manual."""

import importlib
from types import ModuleType

from frit import _native
from frit._gpus import synchronize
from frit._inspection import ir, passes, targets
from frit._model import Model, compile, load
from frit._native import Error, UnsupportedError
from frit._trainer import Trainer
from frit._warnings import FallbackWarning

__version__: str = _native.version()
__all__ = [
    "Error",
    "FallbackWarning",
    "Model",
    "Trainer",
    "UnsupportedError",
    "compile",
    "ir",
    "load",
    "passes",
    "synchronize",
    "targets",
]


def __getattr__(name: str) -> ModuleType:
    """`frit.transformers` imports PyTorch, so it waits until it is used."""
    if name == "transformers":
        return importlib.import_module("frit.transformers")
    raise AttributeError(f"module 'frit' has no attribute {name!r}")

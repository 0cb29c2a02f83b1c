"""Text generation with transformers' own `generate`. docs/generation.md is the manual."""

from __future__ import annotations

import inspect
import os
import tempfile
import types
from collections.abc import Callable
from typing import Any

import torch
import transformers

from frit import _pickling, _source
from frit._generation import compiling
from frit._generation.exporting import Exporter, twin_of
from frit._generation.forward import Entries
from frit._generation.threads import on_one_torch_thread
from frit._native import Error, UnsupportedError
from frit._options import Names, Options
from frit._runner import Runner
from frit._source import Path

__all__ = ["compile", "load"]


def compile(
    model: transformers.PreTrainedModel,
    quantize: str | None = None,
    *,
    quantize_skip: Names = (),
    arch: str = "",
    threads: int = 0,
    kernel_cache: bool = True,
) -> Any:
    """Returns a model of the same class that runs on Frit, and has a method `save(path)`.

    It holds none of `model`'s weights, and later changes to `model` do not reach it.
    """
    _check(model)
    if isinstance(model.forward, _Forward):
        raise Error("the model is compiled already")
    if model.device.type != "cpu":
        raise Error(f"the model must be on the CPU, and not on {model.device}")
    options = Options(arch=arch, threads=threads, kernel_cache=kernel_cache)
    options = options.with_quantization(quantize, quantize_skip, None)
    try:
        with torch.no_grad():
            # Beside quantised weights, a cache in f32 would be much of what a step reads.
            programs = Exporter(model, torch.float16 if quantize else torch.float32).export()
    except Exception as error:
        raise UnsupportedError(f"cannot export {type(model).__name__}: {error}") from error
    return _compile_exported(programs, model, options)


def _compile_exported(
    programs: dict[str, torch.export.ExportedProgram], model: Any, options: Options
) -> Any:
    with tempfile.TemporaryDirectory(prefix="frit") as folder:
        path = os.path.join(folder, "model.fritx")
        compiling.write(programs, options, path)
        return load(path, model, threads=options.threads)


def load(path: Path, model: transformers.PreTrainedModel, *, threads: int = 0) -> Any:
    """Loads what `save` wrote. `model` gives only the configuration, so it may be on `meta`."""
    _check(model)
    file = _pickling.CompiledFile(os.fsdecode(path))
    vocabulary = getattr(model.get_output_embeddings(), "out_features", None)
    entries = Entries(Runner(file, Options(threads=threads)), vocabulary)
    if ("encode" in entries.runner.entries) != model.config.is_encoder_decoder:
        raise Error(f"{file.path} was not compiled from a {type(model).__name__}")

    def save(path: Path) -> None:
        """Writes the .fritx file, with every entry point."""
        if not _source.is_compiled_file(path):
            raise Error(f"the name must end in .fritx, and '{os.fsdecode(path)}' does not")
        file.copy_to(path)

    twin = twin_of(model, _no_weight)
    for module in twin.modules():
        module.forward = _refuse_to_run
    forward = entries.decoder_only
    if model.config.is_encoder_decoder:
        forward = entries.encoder_decoder  # type: ignore[assignment]
        twin.get_encoder().forward = entries.encode
    twin.forward = _Forward(forward, model)
    twin.generate = types.MethodType(on_one_torch_thread(type(twin).generate), twin)
    twin.save = save
    for name in ("save_pretrained", "state_dict", "load_state_dict", "resize_token_embeddings"):
        setattr(twin, name, _refuse_weights)
    return twin


def _check(model: Any) -> None:
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise TypeError(
            f"expected a model of transformers that can generate, not {type(model).__name__}"
        )


def _no_weight(tensor: torch.Tensor) -> torch.Tensor:
    """`generate` asks a weight for its device and dtype."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    nothing = torch.zeros((), dtype=dtype, device="cpu").expand(tensor.shape)
    return torch.nn.Parameter(nothing, False) if isinstance(tensor, torch.nn.Parameter) else nothing


def _refuse_to_run(*_: Any, **__: Any) -> Any:
    raise UnsupportedError("a part of the compiled model cannot run by itself")


def _refuse_weights(*_: Any, **__: Any) -> None:
    raise UnsupportedError(
        "the compiled model has no PyTorch weights; save(path) writes a .fritx file"
    )


class _Forward:
    """`generate` reads from the signature which arguments to pass."""

    def __init__(self, forward: Callable[..., Any], model: Any) -> None:
        self._forward = forward
        self.__signature__ = inspect.signature(type(model).forward.__get__(model))
        self._names = list(self.__signature__.parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._forward(**dict(zip(self._names, args, strict=False)), **kwargs)
        return outputs.to_tuple() if kwargs.get("return_dict") is False else outputs

    def __deepcopy__(self, _memo: object) -> _Forward:
        return self

    def __reduce__(self) -> Any:
        raise UnsupportedError("the compiled model cannot be pickled; use save and load")

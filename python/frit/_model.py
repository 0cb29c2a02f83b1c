"""Compiled models."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from frit import _arrays, _gpus, _memory, _native, _pickling, _source
from frit._native import Error
from frit._options import (
    DEFAULT_CACHE_SIZE,
    DEFAULT_DETERMINISTIC_MEGABYTES,
    Names,
    Options,
    check_flag,
    check_integer,
    check_path,
    passes_for,
    split,
)
from frit._runner import Runner
from frit._signature import Signature, Values
from frit._source import ModelLike, Path, Source, Weights

# Keeps the counters of neighbouring seeds far apart.
_SEED_STRIDE = 0x9E3779B97F4A7C15
_ONLY_ENTRY = "main"


class Model:
    """What `frit.compile` and `frit.load` return. Threads may call one model at once."""

    def __init__(self, runner: Runner, entry: str | None = None) -> None:
        self._runner = runner
        self._entry = runner.entries[entry or next(iter(runner.entries))]
        self._signature = self._entry.signature

    def __copy__(self) -> Model:
        """It shares the code and the weights, and has its own buffers and random numbers."""
        return Model(copy.copy(self._runner), self._entry.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return Model(copy.deepcopy(self._runner, memo), self._entry.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._runner, self._entry.name)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The keys that `run` takes."""
        return self._signature.names

    @property
    def entries(self) -> dict[str, Model]:
        """The same model by each of its entry points. They share the weights and the buffers."""
        return {name: Model(self._runner, name) for name in self._runner.entries}

    @property
    def compilations(self) -> int:
        """How many times the model has been compiled."""
        return self._runner.compilations()

    @property
    def shapes(self) -> str:
        """The types, symbols and guards of each compilation, or before any those of the import."""
        return self._runner.describe_shapes(self._entry)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model as the original would run: outputs are torch tensors if an input is."""
        if kwargs and (other := self._taking_defaults(kwargs)):
            return other(*args, **kwargs)
        entry = self._entry
        inputs = self._signature.flatten(args, kwargs)
        outputs = self._run(inputs, writes_back=not entry.fetches)
        if entry.fetches:
            return Signature.result(self._signature, outputs)
        for index, output in entry.changed_inputs.items():
            _write_back(inputs[index], outputs[output])
        return self._signature.result(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes and gives tensors by their names in the program, and writes no input."""
        if other := self._taking_defaults(inputs):
            return other.run(inputs)
        outputs = self._run(self._signature.order(inputs))
        return dict(zip(self._entry.outputs.names, outputs, strict=True))

    def seed(self, seed: int) -> None:
        """Restarts dropout and the other random ops. A new model has the seed 0."""
        self._runner.random_counter = itertools.count(check_integer("seed", seed) * _SEED_STRIDE)

    def reset(self) -> None:
        """Gives the buffers that the model changes their first values again."""
        self._runner.reset()

    def save(self, path: Path, /, *args: Any, **kwargs: Any) -> None:
        """Writes a .fritx file with every entry point, for every shape in the declared ranges.

        The arguments of one call may follow. The code is then tuned for their shapes, and has any
        value that decides a shape compiled in.
        """
        if not _source.is_compiled_file(path):
            raise Error(f"the name must end in .fritx, and '{os.fsdecode(path)}' does not")
        if other := self._taking_defaults(kwargs):
            return other.save(path, *args, **kwargs)
        example = self._signature.flatten(args, kwargs) if args or kwargs else None
        self._runner.save(path, self._entry, example)

    def _taking_defaults(self, given: Mapping[str, Any]) -> Model | None:
        """The model that takes the given optional inputs in place of their defaults."""
        source = self._entry.source
        if source is None or not source.may_have_defaults or not isinstance(given, Mapping):
            return None
        if not (further := given.keys() - self.input_names):
            return None
        runner = self._runner.also_taking(self._entry, tuple(sorted(map(str, further))))
        return Model(runner, self._entry.name)

    def _run(self, inputs: Values, writes_back: bool = False) -> list[Any]:
        entry = self._entry
        arrays = _native.view(inputs, self._signature.names)
        if not entry.is_prepared:
            self._runner.prepare(entry, inputs, arrays)
        for layout in self._signature.layouts:
            layout.check(inputs[layout.position])
        if writes_back and entry.changed_inputs:
            _check_writable(self.input_names, inputs, entry.changed_inputs)
        return self._runner.run(entry, inputs, arrays)


def _check_writable(names: Sequence[str], inputs: Values, changed: Mapping[int, int]) -> None:
    for index in changed:
        is_array = isinstance(inputs[index], numpy.ndarray) and inputs[index].flags.writeable
        if not is_array and not _arrays.has_torch_tensor([inputs[index]]):
            raise Error(
                f"the model changes '{names[index]}' in place, which is read-only: use Model.run"
            )
    _memory.check_apart(names, inputs, changed)


def _write_back(target: Any, value: Any) -> None:
    if isinstance(target, numpy.ndarray):
        target[...] = numpy.asarray(_gpus.on_host(value))
    else:
        target.detach().copy_(value)


def compile(
    model: ModelLike | Mapping[str, ModelLike],
    target: str = "cpu",
    *,
    arch: str = "",
    threads: int = 0,
    precision: str = "f32",
    allow_tf32: bool = False,
    autotune: bool = False,
    deterministic_megabytes: int = DEFAULT_DETERMINISTIC_MEGABYTES,
    kernel_cache: bool = True,
    weights: Weights = None,
    fetch: Names = (),
    passes: Names | None = None,
    enable_passes: Names = (),
    disable_passes: Names = (),
    exact_shapes: bool = False,
    cache_size: int = DEFAULT_CACHE_SIZE,
    quantize: str | None = None,
    quantize_skip: Names = (),
    calibration: Any = None,
    call_back: bool = False,
) -> Model:
    """Compiles a .pt2, .onnx, .frit or .fritpb file, or a `torch.export.ExportedProgram`.

    A dict of those names the entry points of one model. A model with symbolic sizes compiles at its
    first call, and again for a call that fails the guards. It keeps `cache_size` compilations. With
    `call_back`, PyTorch computes the model's custom ops in each run. The other options are those
    of the `frit` command.
    """
    options = Options(
        target,
        arch,
        threads,
        allow_tf32,
        kernel_cache,
        exact_shapes,
        cache_size,
        autotune,
        deterministic_megabytes,
    )
    enabled = split(enable_passes, "enable_passes") + passes_for(precision)
    options = options.with_passes(passes, enabled, disable_passes)
    options = options.with_quantization(quantize, quantize_skip, calibration)
    # A wrong target or pass should not wait for the first call.
    _native.pipeline(options)
    check_path("weights", weights, (Mapping,))
    check_flag("call_back", call_back)
    fetch = split(fetch, "fetch")
    named = model if isinstance(model, Mapping) else {_ONLY_ENTRY: model}
    if not named or not all(isinstance(name, str) and name for name in named):
        raise Error("each entry point needs a str as its name, and a model needs at least one")
    sources = {
        name: Source(each, weights, fetch, call_back=call_back) for name, each in named.items()
    }
    return Model(Runner(sources, options))


def load(path: Path, *, threads: int = 0) -> Model:
    """Loads a .fritx file, from `Model.save` or `frit compile`."""
    if not _source.is_compiled_file(path):
        raise Error(f"'{os.fsdecode(path)}' is not named .fritx: use frit.compile")
    return Model(Runner(_pickling.CompiledFile(os.fsdecode(path)), Options(threads=threads)))

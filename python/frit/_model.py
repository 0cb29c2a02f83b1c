"""Compiled models."""

from __future__ import annotations

import copy
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from frit import _arrays, _cache, _files, _locks, _memory, _native, _pickling, _source, _warnings
from frit._native import Error
from frit._options import Names, Options, check_integer, check_path, passes_for, split
from frit._signature import Signature, Values
from frit._source import ModelLike, Path, Source, Weights

# Keeps the counters of neighbouring seeds far apart.
_SEED_STRIDE = 0x9E3779B97F4A7C15


class _Specialization:
    def __init__(
        self, runner: _native.Runner, signature: Signature, changed_inputs: dict[int, int]
    ) -> None:
        self.runner = runner
        inputs, self._outputs, self.has_state = _native.describe(runner)
        self.order = [signature.names.index(name) for name, _, _ in inputs]
        self.output_names = [name for name, _, _ in self._outputs]
        self.changed_inputs = changed_inputs
        self._allocators: dict[bool, list[Callable[[], Any]]] = {}

    def with_own_state(self) -> _Specialization:
        twin = copy.copy(self)
        twin.runner = _native.share_executable(self.runner)
        return twin

    def allocate_outputs(self, is_torch: bool) -> list[Any]:
        if (allocators := self._allocators.get(is_torch)) is None:
            allocators = [_arrays.allocator(d, shape, is_torch) for _, d, shape in self._outputs]
            self._allocators[is_torch] = allocators
        return [allocate() for allocate in allocators]


class Model:
    """What `frit.compile` and `frit.load` return. Threads may call one model at once."""

    def __init__(
        self,
        origin: Source | tuple[_native.Runner, _pickling.CompiledFile],
        options: Options,
        cache_size: int = 1,
        fetches: bool = False,
    ) -> None:
        self._options = options
        self._fetches = fetches
        self._cache: _cache.Cache[_Specialization] = _cache.Cache(cache_size)
        # An ONNX model gets one variant for each set of default inputs that a call overrides.
        self._variants: _cache.Cache[Model] = _cache.Cache(cache_size)
        # In a list, which the variants share.
        self._compilations = [0]
        self._random_counter = itertools.count()
        # A model that changes its buffers runs one call at a time. Only one of its compiled
        # programs, the holder, has their present values.
        self._state_lock = _locks.open_after_fork(threading.Lock())
        self._state_holder: _Specialization | None = None
        # The buffers that a copy of a model starts from, until one of its programs holds them.
        self._copied_state: _native.Tensors | None = None
        self._fixed: _Specialization | None = None
        self._source: Source | None = None
        if isinstance(origin, Source):
            self._source, self._signature = origin, origin.signature
            if (program := origin.load_if_fixed()) is not None:
                self._fixed = self._compile(program)
        else:
            runner, self._compiled_file = origin
            self._signature = Signature([name for name, _, _ in _native.describe(runner)[0]])
            self._fixed = _Specialization(runner, self._signature, {})

    def __copy__(self) -> Model:
        """It shares the code and the weights, and has its own buffers and random numbers."""
        twin = object.__new__(Model)
        vars(twin).update(vars(self))
        twin._fixed = self._fixed and self._fixed.with_own_state()
        twin._variants, twin._compilations = _cache.Cache(self._cache.size), [self.compilations]
        twin._cache = _cache.Cache(self._cache.size)
        for key, specialization in self._cache.items():
            twin._cache.put(key, specialization.with_own_state())
        twin._state_lock = _locks.open_after_fork(threading.Lock())
        twin._go_on_from(*self._progress())
        return twin

    def __deepcopy__(self, _memo: object) -> Model:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        state, draws = self._progress()
        origin = self._source or self._compiled_file.pack()
        settings = (self._options, self._cache.size, self._fetches)
        return _unpickle, (origin, settings, state and _pickling.pack_tensors(state), draws)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The keys that `run` takes."""
        return self._signature.names

    @property
    def compilations(self) -> int:
        """How many times the model has been compiled."""
        return self._compilations[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model as the original would run: outputs are torch tensors if an input is."""
        if kwargs and (variant := self._variant_for(kwargs)):
            return variant(*args, **kwargs)
        inputs = self._signature.flatten(args, kwargs)
        specialization, outputs = self._run(inputs, writes_back=not self._fetches)
        if self._fetches:
            return Signature.result(self._signature, outputs)
        for index, output in specialization.changed_inputs.items():
            _write_back(inputs[index], outputs[output])
        return self._signature.result(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes and gives tensors by their names in the program, and writes no input."""
        if variant := self._variant_for(inputs):
            return variant.run(inputs)
        specialization, outputs = self._run(self._signature.order(inputs))
        return dict(zip(specialization.output_names, outputs, strict=True))

    def seed(self, seed: int) -> None:
        """Restarts dropout and the other random ops. A new model has the seed 0."""
        self._random_counter = itertools.count(check_integer("seed", seed) * _SEED_STRIDE)

    def reset(self) -> None:
        """Gives the buffers that the model changes their first values again."""
        with self._state_lock:
            self._state_holder = self._copied_state = None

    def save(self, path: Path, /, *args: Any, **kwargs: Any) -> None:
        """Writes a .fritx file. A model with symbolic sizes needs the arguments of one call."""
        if not _source.is_compiled_file(path):
            raise Error(f"the name must end in .fritx, and '{os.fsdecode(path)}' does not")
        if self._source is None:
            raise Error("the model came from a .fritx file: copy that")
        _files.check_is_no_input(path, self._source.paths())
        if variant := self._variant_for(kwargs):
            return variant.save(path, *args, **kwargs)
        with self._cache.lock:
            if args or kwargs:
                arrays = _native.view(self._signature.flatten(args, kwargs), self.input_names)
                program = self._source.load_for(arrays)
            elif self._fixed is not None:
                program = self._source.load()
            else:
                raise Error("a .fritx file has fixed shapes: pass example inputs after the path")
        _native.save(program, self._options, os.fsencode(path))

    def _variant_for(self, given: Mapping[str, Any]) -> Model | None:
        """The variant that takes the given optional inputs in place of their defaults."""
        source = self._source
        if source is None or not source.may_have_defaults or not isinstance(given, Mapping):
            return None
        if not (further := given.keys() - self.input_names):
            return None
        names = tuple(sorted(map(str, further)))
        with self._variants.lock:
            if (variant := self._variants.get(names)) is None:
                source = source.also_taking(names)
                variant = Model(source, self._options, self._cache.size, self._fetches)
                variant._compilations = self._compilations
                self._variants.put(names, variant)
        variant._random_counter = self._random_counter
        return variant

    def _progress(self) -> tuple[_native.Tensors | None, int]:
        with self._state_lock:
            holder = self._state_holder
            state = _native.get_state(holder.runner) if holder else self._copied_state
        # Only its repr gives the value of an itertools.count without advancing it.
        return state, int(repr(self._random_counter).removeprefix("count(").removesuffix(")"))

    def _go_on_from(self, state: _native.Tensors | None, draws: int) -> None:
        self._state_holder, self._copied_state = None, state
        self._random_counter = itertools.count(draws)

    def _compile(self, program: _native.Program) -> _Specialization:
        changed_inputs = self._signature.changed_inputs(program)
        runner = _native.compile(program, self._options)
        self._compilations[0] += 1
        return _Specialization(runner, self._signature, changed_inputs)

    def _specialize(self, inputs: Values, arrays: _native.Arrays) -> _Specialization:
        source = self._source
        assert source is not None
        if found := self._cache.get(source.key(arrays)):
            return found
        check_present(self.input_names, inputs)
        with self._cache.lock:
            if found := self._cache.get(source.key(arrays)):
                return found
            specialization = self._compile(source.load_for(arrays))
            return self._cache.put(source.key(arrays), specialization)

    def _run(self, inputs: Values, writes_back: bool = False) -> tuple[_Specialization, list[Any]]:
        arrays = _native.view(inputs, self._signature.names)
        chosen = self._fixed or self._specialize(inputs, arrays)
        for layout in self._signature.layouts:
            layout.check(inputs[layout.position])
        if writes_back and chosen.changed_inputs:
            _check_writable(self.input_names, inputs, chosen.changed_inputs)
        if inputs or self._source is None:
            outputs = chosen.allocate_outputs(_arrays.has_torch_tensor(inputs))
        else:
            outputs = chosen.allocate_outputs(self._source.is_exported_program)
        if chosen.has_state:
            with self._state_lock:
                self._move_state_to(chosen)
                _native.run(
                    chosen.runner, arrays, chosen.order, outputs, next(self._random_counter)
                )
        else:
            _native.run(chosen.runner, arrays, chosen.order, outputs, next(self._random_counter))
        return chosen, outputs

    def _move_state_to(self, specialization: _Specialization) -> None:
        if self._state_holder is None:
            _native.drop_state(specialization.runner)
            if self._copied_state is not None:
                _native.set_state(specialization.runner, self._copied_state)
        elif self._state_holder is not specialization:
            _native.set_state(specialization.runner, _native.get_state(self._state_holder.runner))
        self._state_holder, self._copied_state = specialization, None


def _unpickle(
    origin: Source | _pickling.Files,
    settings: tuple[Options, int, bool],
    state: _pickling.Tensors | None,
    draws: int,
) -> Model:
    if isinstance(origin, Source):
        model = Model(origin, *settings)
    else:
        with _pickling.written(origin) as path:
            model = load(path, threads=settings[0].threads)
    model._go_on_from(None if state is None else _pickling.unpack_tensors(state), draws)
    return model


def check_present(names: Sequence[str], inputs: Values) -> None:
    for name, value in zip(names, inputs, strict=True):
        if value is None:
            raise Error(f"input '{name}' is missing")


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
        target[...] = numpy.asarray(value)
    else:
        target.detach().copy_(value)


def compile(
    model: ModelLike,
    target: str = "cpu",
    *,
    arch: str = "",
    threads: int = 0,
    precision: str = "f32",
    allow_tf32: bool = False,
    kernel_cache: bool = True,
    weights: Weights = None,
    fetch: Names = (),
    passes: Names | None = None,
    enable_passes: Names = (),
    disable_passes: Names = (),
    cache_size: int = _cache.DEFAULT_SIZE,
) -> Model:
    """Compiles a .pt2, .onnx, .frit or .fritpb file, or a `torch.export.ExportedProgram`.

    A model with symbolic sizes compiles when it first meets each set of shapes, and keeps the
    `cache_size` most recent. The other options are those of the `frit` command.
    """
    options = Options(target, arch, threads, allow_tf32, kernel_cache)
    enabled = split(enable_passes, "enable_passes") + passes_for(precision)
    options = options.with_passes(passes, enabled, disable_passes)
    # A wrong target or pass should not wait for the first call.
    _native.pipeline(options)
    check_path("weights", weights, (Mapping,))
    fetch = split(fetch, "fetch")
    return Model(Source(model, weights, fetch), options, cache_size, bool(fetch))


def load(path: Path, *, threads: int = 0) -> Model:
    """Loads a .fritx file, from `Model.save` or `frit compile`."""
    if not _source.is_compiled_file(path):
        raise Error(f"'{os.fsdecode(path)}' is not named .fritx: use frit.compile")
    options = Options(threads=threads)
    file = _pickling.CompiledFile(os.fsdecode(path))
    runner, warnings = _native.read_compiled(os.fsencode(path), options)
    for warning in warnings:
        _warnings.warn(warning)
    return Model((runner, file), options)

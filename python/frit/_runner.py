"""What the entry points of one model share: the native model, buffers and random numbers."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from frit import _arrays, _cache, _files, _gpus, _locks, _native, _pickling, _warnings
from frit._native import Error
from frit._options import Options
from frit._signature import Signature, Values, check_present
from frit._source import Path, Source


class _Outputs:
    """The outputs of the calls of one shape."""

    def __init__(self, ports: Sequence[tuple[str, str, list[int]]]) -> None:
        self.ports = ports
        self.names = [name for name, _, _ in ports]
        self._allocators: dict[tuple[bool, int], list[Callable[[], Any]]] = {}

    def allocate(self, is_torch: bool, gpu: int, last: Values = ()) -> list[Any]:
        """`last` are the last outputs, which are then not allocated."""
        if (allocators := self._allocators.get((is_torch, gpu))) is None:
            allocators = [_arrays.allocator(d, shape, is_torch, gpu) for _, d, shape in self.ports]
            self._allocators[is_torch, gpu] = allocators
        if last:
            return [*(allocate() for allocate in allocators[: -len(last)]), *last]
        return [allocate() for allocate in allocators]


class Entry:
    """An entry point. It has no source if it came from a .fritx file."""

    def __init__(self, name: str, signature: Signature, source: Source | None = None) -> None:
        self.name, self.signature, self.source = name, signature, source
        self.loader = None if source is None else source.new_loader()
        self.fetches = source is not None and bool(source.fetch)
        # The rest are known once it has been compiled.
        self.is_prepared = False
        self.changed_inputs: dict[int, int] = {}
        # Of the last call.
        self.outputs = _Outputs([])

    def for_native(self) -> tuple[str, _native.Loader, tuple[str, ...], bool]:
        assert self.loader is not None
        return self.name, self.loader, self.signature.names, self.signature.is_symbolic

    def release(self) -> None:
        if self.source is not None and self.loader is not None:
            _native.drop_file(self.loader)
            self.source.file.release()

    def heed(self) -> None:
        if self.source is not None and self.loader is not None:
            self.changed_inputs = self.signature.changed_inputs(self.source.heed(self.loader))


class Runner:
    def __init__(
        self, origin: Mapping[str, Source] | _pickling.CompiledFile, options: Options
    ) -> None:
        self._origin, self._options = origin, options
        self._has_state = False
        self._start_afresh()
        if isinstance(origin, Mapping):
            self.entries = _entries_of(origin)
            self._native = _native.new_runner(_for_native(self.entries), options)
        else:
            self._native = _native.read_compiled(os.fsencode(origin.path), options)
            listed = _native.entries(self._native)
            self.entries = {name: Entry(name, Signature(inputs)) for name, inputs in listed}
        for entry in self.entries.values():
            if entry.source is None or self._is_fixed(entry, entry.source):
                self.prepare(entry)
        self._has_released_files = all(entry.is_prepared for entry in self.entries.values())
        if self._has_released_files:
            # No call needs another import, so no file need stay beside the packed weights.
            for entry in self.entries.values():
                entry.release()

    def __copy__(self) -> Runner:
        twin = object.__new__(Runner)
        vars(twin).update(vars(self))
        twin._native = _native.share_model(self._native)
        twin.entries = {name: copy.copy(entry) for name, entry in self.entries.items()}
        twin._start_afresh()
        twin._go_on_from(*self._progress())
        return twin

    def __deepcopy__(self, _memo: object) -> Runner:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        state, draws = self._progress()
        origin = self._origin
        packed = (origin, None) if isinstance(origin, Mapping) else (None, origin.pack())
        return _unpickle, (*packed, self._options, state and _pickling.pack_tensors(state), draws)

    def compilations(self) -> int:
        others = (runner.compilations() for _, runner in self._with_defaults.items())
        return _native.compilations(self._native) + sum(others)

    def describe_shapes(self, entry: Entry) -> str:
        with self._heeding():
            return _native.describe_shapes(self._native, entry.name)

    def prepare(
        self, entry: Entry, inputs: Values = (), arrays: _native.Arrays | None = None
    ) -> None:
        """An entry's first compilation, which shows what its calls change."""
        if arrays is not None:
            check_present(entry.signature.names, inputs)
        with self._heeding():
            _native.prepare(self._native, entry.name, arrays)
            self._has_state = _native.has_state(self._native)
        entry.is_prepared = True

    def run(self, entry: Entry, inputs: Values, arrays: _native.Arrays) -> list[Any]:
        """The entry must be prepared."""
        if self._has_state:
            with self._state_lock:
                return self._run(entry, inputs, arrays)
        return self._run(entry, inputs, arrays)

    def update(self, entry: Entry, inputs: Values, updated: Values) -> list[Any]:
        """Runs an entry with no state, whose last outputs are the inputs `updated`, in place."""
        return self._run(entry, inputs, _native.view(inputs, entry.signature.names), updated)

    def input_hints(self, entry: Entry) -> list[tuple[str, str, list[int]]]:
        return _native.input_hints(self._native, entry.name)

    def wait(self) -> None:
        with self._state_lock:
            _native.wait(self._native)

    def reset(self) -> None:
        with self._state_lock:
            _native.wait(self._native)
            _native.drop_state(self._native)

    def save(self, path: Path, entry: Entry, example: Values | None) -> None:
        if not isinstance(self._origin, Mapping):
            raise Error("the model came from a .fritx file: copy that")
        for source in self._origin.values():
            _files.check_is_no_input(path, source.paths())
            if names := source.called_back():
                raise Error(f"a .fritx file cannot hold a call back into PyTorch: {names[0]}")
        named = {}
        if example is not None:
            check_present(entry.signature.names, example)
            named = dict(zip(entry.signature.names, example, strict=True))
        entries, saved = self.entries, self._native
        if self._has_released_files:
            entries = _entries_of(self._origin)
            saved = _native.new_runner(_for_native(entries), self._options)
        try:
            _native.save(saved, os.fsencode(path), entry.name, _arrays.copy_in(named))
        finally:
            _heed(saved, entries)

    def also_taking(self, entry: Entry, names: tuple[str, ...]) -> Runner:
        """A runner for these inputs too, which have defaults in the entry's ONNX file."""
        assert isinstance(self._origin, Mapping) and entry.source is not None
        with self._with_defaults.lock:
            if (runner := self._with_defaults.get((entry.name, names))) is None:
                sources = {**self._origin, entry.name: entry.source.also_taking(names)}
                runner = Runner(sources, self._options)
                self._with_defaults.put((entry.name, names), runner)
        runner.random_counter = self.random_counter
        return runner

    def _start_afresh(self) -> None:
        self.random_counter = itertools.count()
        # A model that changes its buffers runs one call at a time.
        self._state_lock = _locks.open_after_fork(threading.Lock())
        self._with_defaults: _cache.Cache[tuple[str, tuple[str, ...]], Runner] = _cache.Cache(
            self._options.cache_size
        )

    def _is_fixed(self, entry: Entry, source: Source) -> bool:
        """Whether one program serves every call. It raises the errors that need no inputs."""
        # An ONNX file records no example sizes, with which an import is known to work.
        if entry.signature.is_symbolic and source.may_have_defaults:
            return False
        try:
            with self._heeding():
                has_symbols = _native.import_entry(self._native, entry.name)
        except Error:
            if source.by_value:
                return False
            raise
        return source.is_fixed and not has_symbols

    def _run(
        self, entry: Entry, inputs: Values, arrays: _native.Arrays, updated: Values = ()
    ) -> list[Any]:
        try:
            ports = _native.bind(self._native, entry.name, arrays)
        except Error:
            _heed(self._native, self.entries)
            check_present(entry.signature.names, inputs)
            raise
        gpu = arrays.gpu
        if inputs or entry.source is None:
            is_torch = _arrays.has_torch_tensor(inputs)
        else:
            is_torch = entry.source.is_exported_program
        if ports is None:
            return self._run_in_stages(entry, arrays, is_torch, updated)
        if ports is not (described := entry.outputs).ports:
            entry.outputs = described = _Outputs(ports)
            _heed(self._native, self.entries)
        outputs = described.allocate(is_torch, gpu, updated)
        stream = 0 if gpu == _gpus.HOST else _gpus.stream_for(self, gpu)
        _native.run(self._native, entry.name, arrays, outputs, next(self.random_counter), stream)
        return outputs

    def _run_in_stages(
        self, entry: Entry, arrays: _native.Arrays, is_torch: bool, updated: Values
    ) -> list[Any]:
        """The outputs' shapes are known only once most of the run is done."""

        def allocate(ports: Sequence[tuple[str, str, list[int]]]) -> list[Any]:
            entry.outputs = described = _Outputs(ports)
            return described.allocate(is_torch, _gpus.HOST, updated)

        with self._heeding():
            counter = next(self.random_counter)
            return _native.run(self._native, entry.name, arrays, allocate, counter, 0)

    @contextlib.contextmanager
    def _heeding(self) -> Iterator[None]:
        try:
            yield
        finally:
            _heed(self._native, self.entries)

    def _progress(self) -> tuple[_native.Tensors | None, int]:
        with self._state_lock:
            state = _native.get_state(self._native) if self._has_state else None
        # Only its repr gives the value of an itertools.count without advancing it.
        return state, int(repr(self.random_counter).removeprefix("count(").removesuffix(")"))

    def _go_on_from(self, state: _native.Tensors | None, draws: int) -> None:
        if state is not None:
            self._has_state = True
            _native.set_state(self._native, state)
        self.random_counter = itertools.count(draws)


def _entries_of(sources: Mapping[str, Source]) -> dict[str, Entry]:
    return {name: Entry(name, source.signature, source) for name, source in sources.items()}


def _for_native(entries: Mapping[str, Entry]) -> list[Any]:
    return [entry.for_native() for entry in entries.values()]


def _heed(runner: _native.Runner, entries: Mapping[str, Entry]) -> None:
    """Takes note of what the native model has found while it ran without Python."""
    for warning in _native.take_warnings(runner):
        _warnings.warn(warning)
    for entry in entries.values():
        entry.heed()


def _unpickle(
    sources: Mapping[str, Source] | None,
    compiled: _pickling.Files,
    options: Options,
    state: _pickling.Tensors | None,
    draws: int,
) -> Runner:
    if sources is not None:
        runner = Runner(sources, options)
    else:
        with _pickling.written(compiled) as path:
            runner = Runner(_pickling.CompiledFile(path), options)
    runner._go_on_from(None if state is None else _pickling.unpack_tensors(state), draws)
    return runner

"""What a `Trainer` compiles: steps, evaluations, and for a module a cache of each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from frit import _cache, _memory, _native, _warnings
from frit._options import Options
from frit._runner import Entry
from frit._signature import Values
from frit._source import Source

if TYPE_CHECKING:
    from frit._torch.trained_module import Batch, TracedBatches, Tracer

T = TypeVar("T")


def give_warnings() -> None:
    for warning in _native.take_training_warnings():
        _warnings.warn(warning)


class Step:
    """One program's training step. It takes any shape in range."""

    def __init__(
        self, source: Source, options: Options, settings: object, lock: threading.RLock
    ) -> None:
        self._lock = lock
        self._entry = Entry("step", source.signature, source)
        self.signature = source.signature
        try:
            self.trainer = _native.new_trainer(self._entry.for_native(), options, settings)
        finally:
            self._entry.heed()
            give_warnings()
        if source.is_fixed and not _native.runs_in_stages(self.trainer):
            self._entry.release()
        self._compilations = 1

    @property
    def changed_inputs(self) -> Mapping[int, int]:
        return self._entry.changed_inputs

    def check(self, batch: Values) -> None:
        for layout in self.signature.layouts:
            layout.check(batch[layout.position])
        if self.changed_inputs:
            _memory.check_apart(self.signature.names, batch, self.changed_inputs)

    def wait(self) -> None:
        with self._lock:
            _native.wait_for_steps(self.trainer)

    def new_compilations(self) -> int:
        """How many there have been since the last such call. It gives their warnings."""
        before, self._compilations = self._compilations, _native.step_compilations(self.trainer)
        if self._compilations > before:
            self._entry.heed()
        give_warnings()
        return self._compilations - before


class Evaluation:
    """One trace of a module in evaluation mode. `live` names what it reads from a step's state."""

    def __init__(
        self, source: Source, options: Options, settings: object, live: Sequence[str]
    ) -> None:
        self.names = source.signature.names
        entry = Entry("evaluation", source.signature, source)
        self.native = _native.new_evaluation(entry.for_native(), options, settings, live)


class Traces(Generic[T]):
    """What has been compiled from a module, by the batches that each holds for."""

    def __init__(self, tracer: Tracer, size: int, exact_shapes: bool) -> None:
        self.tracer, self._exact_shapes = tracer, exact_shapes
        self._compiled: _cache.Cache[TracedBatches, T] = _cache.Cache(size)

    def clear(self) -> None:
        self._compiled.clear()

    def find(self, batch: Batch, is_usable: Callable[[T], bool] = lambda _: True) -> T | None:
        if self.tracer.has_changed():
            self._compiled.clear()
        for batches, compiled in reversed(self._compiled.items()):
            if not batches.include(batch):
                continue
            if self.tracer.confirms(batches, batch) and is_usable(compiled):
                return self._compiled.get(batches) or compiled
            self._compiled.drop(batches)
        return None

    def add(
        self,
        batch: Batch,
        compile_source: Callable[[Source], T],
        check: Callable[[T], None] = lambda _: None,
    ) -> T:
        def compile_program(program: Any) -> T:
            return compile_source(Source(program, warns=False))

        batches, compiled = self.tracer.export(batch, compile_program, self._exact_shapes)
        check(compiled)
        for earlier, _ in self._compiled.items():
            if batches.replace(earlier):
                self._compiled.drop(earlier)
        return self._compiled.put(batches, compiled)

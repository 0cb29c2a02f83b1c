"""Whole training steps: forward, backward and optimizer as one program."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from frit import (
    _arrays,
    _cache,
    _files,
    _gpus,
    _locks,
    _memory,
    _native,
    _training_settings,
    _warnings,
)
from frit._native import Error
from frit._options import (
    DEFAULT_CACHE_SIZE,
    DEFAULT_DETERMINISTIC_MEGABYTES,
    Names,
    Options,
    check_number,
    check_path,
)
from frit._runner import Entry
from frit._signature import Values, check_present
from frit._source import ModelLike, Path, Source, Weights
from frit._training_settings import NOT_GIVEN

if TYPE_CHECKING:
    from torch.nn import Module

    from frit._torch.trained_module import Batch, TracedBatches, TrainedModule

_STATE_PREFIX = "optimizer/"
_RUN_COUNT = "optimizer/runs"


class _Step:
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
        return self._compilations - before


class Trainer:
    """Trains a model whose first output is its loss. docs/training.md explains the options."""

    def __init__(
        self,
        model: ModelLike | Module,
        target: str = "cpu",
        *,
        optimizer: str | None = NOT_GIVEN,
        lr: float | None = NOT_GIVEN,
        weight_decay: float | None = NOT_GIVEN,
        momentum: float | None = NOT_GIVEN,
        nesterov: bool | None = NOT_GIVEN,
        betas: tuple[float, float] | None = NOT_GIVEN,
        eps: float | None = NOT_GIVEN,
        no_decay: Names | None = NOT_GIVEN,
        freeze: Names | None = NOT_GIVEN,
        accumulate: int | None = NOT_GIVEN,
        clip_norm: float | None = NOT_GIVEN,
        precision: str | None = NOT_GIVEN,
        seed: int | None = NOT_GIVEN,
        weights: Weights = None,
        resume: Path | None = None,
        arch: str = "",
        threads: int = 0,
        allow_tf32: bool = False,
        autotune: bool = False,
        deterministic_megabytes: int = DEFAULT_DETERMINISTIC_MEGABYTES,
        passes: Names | None = None,
        enable_passes: Names = (),
        disable_passes: Names = (),
        exact_shapes: bool = False,
        cache_size: int = 4,
    ) -> None:
        """An option that is not given is as in the checkpoint `resume`. None means its default."""
        self._given = _training_settings.checked(
            {
                "optimizer": optimizer,
                "lr": lr,
                "weight_decay": weight_decay,
                "momentum": momentum,
                "nesterov": nesterov,
                "betas": betas,
                "eps": eps,
                "no_decay": no_decay,
                "freeze": freeze,
                "accumulate": accumulate,
                "clip_norm": clip_norm,
                "precision": precision,
                "seed": seed,
            }
        )
        check_path("weights", weights, (Mapping,))
        check_path("resume", resume)
        if weights is not None and resume is not None:
            raise Error("a checkpoint holds the weights, so weights cannot go with resume")
        # The checkpoint is kept here until a step is compiled that can load it.
        self._resumed = None if resume is None else self._read_checkpoint(resume)
        self._given = {name: value for name, value in self._given.items() if value is not None}
        self._settings = _training_settings.settings_from(self._given)
        self._lr = self._settings.lr
        self._traces: _cache.Cache[TracedBatches, _Step] = _cache.Cache(cache_size)
        self._compilations = 0
        options = Options(
            target,
            arch,
            threads,
            allow_tf32,
            exact_shapes=exact_shapes,
            # A trace holds its first weights, but a variant holds only code.
            cache_size=max(cache_size, DEFAULT_CACHE_SIZE),
            autotune=autotune,
            deterministic_megabytes=deterministic_megabytes,
            is_training=True,
        )
        self._options = options.with_passes(passes, enable_passes, disable_passes)
        _native.pipeline(self._options)
        # Reentrant, since a signal's handler may save amid a step.
        self._lock = _locks.open_after_fork(threading.RLock())
        # The step that holds the present weights. A module has none before its first batch.
        self._current: _Step | None = None
        # The files that `save` may not replace. It may replace a single file of weights, since a
        # checkpoint is a later form of that.
        self._input_paths: list[bytes] = []
        if isinstance(weights, str | os.PathLike):
            paths = _files.paths_of_tensors(os.fsdecode(weights))
            self._input_paths = paths if len(paths) > 1 else []
        self._model: Source | TrainedModule
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(model, torch.nn.Module):
            self._model = self._take_module(model, weights)
            self._is_torch = True
            return
        self._model = source = Source(model, resume or weights, for_training=True)
        self._is_torch = source.is_exported_program
        self._input_paths += [] if source.is_exported_program else source.file.paths()
        if source.is_exported_program:
            _warn_of_hooks(model)
        self._switch_to(self._compile(source))

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Changing it compiles nothing."""
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._lr = check_number("lr", rate)

    @property
    def steps(self) -> int:
        """The batches that have been run, counting those before a checkpoint that was resumed."""
        if self._current is not None:
            return _native.steps_done(self._current.trainer)
        if self._resumed is None:
            return 0
        return int(_arrays.copy_out(self._resumed, False, _RUN_COUNT.__eq__)[_RUN_COUNT])

    @property
    def compilations(self) -> int:
        """How many times the step has been compiled."""
        return self._compilations

    def step(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs one batch, and returns its loss. A step that fails changes nothing.

        The loss is a float. For a batch on a GPU it is a tensor there, which is not waited for.
        """
        source = self._model
        if not isinstance(source, Source):
            return self._step_module(source, source.batch(args, kwargs))
        batch = source.signature.flatten(args, kwargs)
        check_present(source.signature.names, batch)
        arrays = _native.view(batch, source.signature.names)
        with self._lock:
            assert self._current is not None
            return self._run(self._current, batch, arrays)

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters and buffers: torch tensors if the last batch had any."""
        model = self._model
        described = model.signature if isinstance(model, Source) else model
        transient, paired = described.transient_buffers, described.complex_weights
        if self._current is None and not isinstance(model, Source):
            return {name: x.clone() for name, x in model.state.items() if name not in transient}
        weights = _arrays.copy_out(
            self._checkpoint(),
            self._is_torch,
            lambda name: _is_weight(name) and name not in transient,
        )
        return {name: _arrays.as_complex(x) if name in paired else x for name, x in weights.items()}

    def save(self, path: Path) -> None:
        """Writes a checkpoint, whole or not at all, which `resume` and `weights` take."""
        _files.check_is_no_input(path, self._input_paths)
        checkpoint = self._checkpoint()
        always = {"optimizer": self._settings.optimizer, "lr": self._lr}
        flags = _training_settings.as_flags(self._given | always)
        _native.add_settings(checkpoint, list(flags.items()))
        _native.write_checkpoint(checkpoint, os.fsencode(path))

    def _read_checkpoint(self, path: Path) -> _native.Tensors:
        checkpoint = _native.read_tensors(os.fsencode(path))
        if all(name != _RUN_COUNT for name, _, _ in _native.list_tensors(checkpoint)):
            raise Error(f"{os.fsdecode(path)} is no checkpoint: it holds no optimizer state")
        flags = {name: text for name, text in _native.settings_of(checkpoint)}
        if not flags and "lr" not in self._given:
            _warnings.warn(f"{os.fsdecode(path)} holds no settings, so give each option as it was")
        self._given = _training_settings.from_flags(flags) | self._given
        return checkpoint

    def _checkpoint(self) -> _native.Tensors:
        with self._lock:
            if self._current is not None:
                return _native.checkpoint(self._current.trainer)
            if self._resumed is None:
                raise Error("a module has no checkpoint before its first step")
            return self._resumed

    def _compile(self, source: Source) -> _Step:
        step = _Step(source, self._options, self._settings, self._lock)
        self._compilations += 1
        return step

    def _switch_to(self, step: _Step) -> None:
        if step is self._current:
            return
        if self._current is not None:
            _native.hand_over(self._current.trainer, step.trainer)
        elif self._resumed is not None:
            _native.resume(step.trainer, self._resumed)
        self._current, self._resumed = step, None

    def _run(self, step: _Step, batch: Values, arrays: _native.Arrays) -> Any:
        step.check(batch)
        self._switch_to(step)
        self._is_torch = not isinstance(self._model, Source) or _arrays.has_torch_tensor(batch)
        try:
            if (gpu := arrays.gpu) == _gpus.HOST:
                return _native.step(step.trainer, arrays, self._lr)
            loss = _arrays.allocator(_native.loss_dtype(step.trainer), (), True, gpu)()
            _native.enqueue_step(step.trainer, arrays, self._lr, loss, _gpus.stream_for(step, gpu))
            return loss
        finally:
            self._compilations += step.new_compilations()

    def _take_module(self, module: Module, weights: Weights) -> TrainedModule:
        from frit._torch.trained_module import TrainedModule

        trained = TrainedModule(module)
        tensors = self._resumed
        if isinstance(weights, Mapping):
            tensors = _arrays.copy_in(weights)
        elif weights is not None:
            tensors = _native.read_tensors(os.fsencode(weights))
        if tensors is not None:
            trained.replace_weights(_arrays.copy_out(tensors, True, _is_weight))
        return trained

    def _step_module(self, module: TrainedModule, batch: Batch) -> Any:
        with self._lock:
            if module.has_changed():
                self._traces.clear()
            step = self._trace_for(module, batch)
            tensors = list(map(_arrays.as_pairs, batch.tensors))
            return self._run(step, tensors, _native.view(tensors, step.signature.names))

    def _trace_for(self, module: TrainedModule, batch: Batch) -> _Step:
        for batches, step in reversed(self._traces.items()):
            if not batches.include(batch):
                continue
            if module.confirms(batches, batch) and self._can_switch_to(step):
                return self._traces.get(batches) or step
            self._traces.drop(batches)
        batches, step = self._trace(module, batch)
        for earlier, _ in self._traces.items():
            if batches.replace(earlier):
                self._traces.drop(earlier)
        return self._traces.put(batches, step)

    def _can_switch_to(self, step: _Step) -> bool:
        """Not if it has compiled in a buffer that another trace has changed since."""
        try:
            self._switch_to(step)
        except Error:
            return False
        return True

    def _trace(self, module: TrainedModule, batch: Batch) -> tuple[TracedBatches, _Step]:
        def compile_program(program: Any) -> _Step:
            return self._compile(Source(program, warns=False))

        if self._current is not None:
            state = _native.checkpoint(self._current.trainer)
            module.replace_weights(_arrays.copy_out(state, True, _is_weight))
        batches, step = module.export(batch, compile_program, self._options.exact_shapes)
        if self._current is not None:
            _check_same_training(state, _native.checkpoint(step.trainer))
        for index in step.changed_inputs:
            _warnings.warn(
                f"the model changes input '{step.signature.names[index]}' in place, but a "
                "training step changes only its own copy"
            )
        return batches, step


def _is_weight(name: str) -> bool:
    return not name.startswith(_STATE_PREFIX)


def _check_same_training(*checkpoints: _native.Tensors) -> None:
    before, after = ({port[0] for port in _native.list_tensors(each)} for each in checkpoints)
    if changed := sorted(before ^ after):
        raise Error(
            f"'{changed[0].split('/')[-1]}' has a gradient in only some steps, which the "
            "optimizer cannot follow: make a new Trainer"
        )


def _warn_of_hooks(program: Any) -> None:
    for name, tensor in program.state_dict.items():
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            _warnings.warn(
                f"'{name}' has a hook, which torch.export drops, so gradients may be wrong: give "
                "frit.Trainer the module itself"
            )

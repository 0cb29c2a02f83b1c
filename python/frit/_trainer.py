"""Whole training steps: forward, backward and optimizer as one program."""

from __future__ import annotations

import dataclasses
import os
import threading
from typing import Any

from frit import _arrays, _cache, _native
from frit._model import check_present
from frit._native import Error
from frit._options import Names, Options, check_precision, split
from frit._source import ModelLike, Path, Source, Weights

_STATE_PREFIX = "optimizer/"


@dataclasses.dataclass(frozen=True)
class _Settings:
    """As the extension reads them."""

    optimizer: str
    weight_decay: float | None
    momentum: float
    nesterov: bool
    betas: tuple[float, ...]
    eps: float
    no_decay: tuple[str, ...]
    freeze: tuple[str, ...]
    accumulate: int
    clip_norm: float | None
    precision: str
    seed: int


class _Step:
    def __init__(self, trainer: _native.Trainer, names: tuple[str, ...]) -> None:
        self.trainer = trainer
        self.inputs = _native.trainer_inputs(trainer)
        self.order = [names.index(name) for name, _, _ in self.inputs]


class Trainer:
    """Trains a model whose first output is its loss. docs/training.md explains the options."""

    lr: float
    """The learning rate of the next step. Changing it compiles nothing."""

    def __init__(
        self,
        model: ModelLike,
        target: str = "cpu",
        *,
        optimizer: str = "adamw",
        lr: float = 1e-3,
        weight_decay: float | None = None,
        momentum: float | None = None,
        nesterov: bool | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        no_decay: Names = (),
        freeze: Names = (),
        accumulate: int = 1,
        clip_norm: float | None = None,
        precision: str = "f32",
        seed: int = 0,
        weights: Weights = None,
        resume: Path | None = None,
        arch: str = "",
        threads: int = 0,
        allow_tf32: bool = False,
        passes: Names | None = None,
        enable_passes: Names = (),
        disable_passes: Names = (),
        cache_size: int = 2,
    ) -> None:
        if optimizer not in ("sgd", "adam", "adamw"):
            raise Error(f"optimizer must be 'sgd', 'adam' or 'adamw', not {optimizer!r}")
        of_sgd = {"momentum": momentum, "nesterov": nesterov}
        for name, value in ({"betas": betas, "eps": eps} if optimizer == "sgd" else of_sgd).items():
            if value is not None:
                raise Error(f"the optimizer {optimizer} does not take {name}")
        if betas is not None and len(betas) != 2:
            raise Error(f"betas must be two numbers, not {betas!r}")
        check_precision(precision)
        if weights is not None and resume is not None:
            raise Error("a checkpoint holds the weights, so weights cannot go with resume")
        self.lr = lr
        self._settings = _Settings(
            optimizer=optimizer,
            weight_decay=weight_decay,
            momentum=momentum or 0,
            nesterov=bool(nesterov),
            betas=tuple(betas or (0.9, 0.999)),
            eps=1e-8 if eps is None else eps,
            no_decay=split(no_decay),
            freeze=split(freeze),
            accumulate=accumulate,
            clip_norm=clip_norm,
            precision=precision,
            seed=seed,
        )
        options = Options(target, arch, threads, allow_tf32, is_training=True)
        self._options = options.with_passes(passes, enable_passes, disable_passes)
        self._source = Source(model, weights if resume is None else resume)
        self._cache: _cache.Cache[_Step] = _cache.Cache(cache_size)
        self._lock = threading.Lock()
        self._is_torch = self._source.is_exported_program
        # The step that holds the present weights.
        self._current = self._compile(self._source.load())
        self._is_fixed = not self._source.signature.is_symbolic and not self._source.by_value
        if resume is not None:
            _native.resume(self._current.trainer, _native.read_tensors(os.fsencode(resume)))

    @property
    def steps(self) -> int:
        """The batches that have been run, counting those before a checkpoint that was resumed."""
        return _native.steps_done(self._current.trainer)

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Runs one batch, and returns its loss. A step that fails changes nothing."""
        source = self._source
        batch = source.signature.flatten(args, kwargs)
        check_present(source.signature.names, batch)
        source.open_file.check()
        arrays = _native.view(batch, source.signature.names)
        with self._lock:
            if not self._is_fixed:
                self._switch_to(self._cache.get(source.key(arrays)) or self._specialize(arrays))
            self._is_torch = _arrays.has_torch_tensor(batch)
            return _native.step(self._current.trainer, arrays, self._current.order, self.lr)

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters and buffers: torch tensors if the last batch had any."""
        transient = self._source.signature.transient_buffers
        return _arrays.copy_out(
            self._checkpoint(),
            self._is_torch,
            lambda name: not name.startswith(_STATE_PREFIX) and name not in transient,
        )

    def save(self, path: Path) -> None:
        """Writes a checkpoint, whole or not at all, which `resume` and `weights` take."""
        _native.write_checkpoint(self._checkpoint(), os.fsencode(path))

    def _checkpoint(self) -> _native.Tensors:
        self._source.open_file.check()
        with self._lock:
            return _native.checkpoint(self._current.trainer)

    def _compile(self, program: _native.Program) -> _Step:
        trainer = _native.new_trainer(program, self._options, self._settings)
        return _Step(trainer, self._source.signature.names)

    def _specialize(self, arrays: _native.Arrays) -> _Step:
        source = self._source
        inputs = _native.copy_tensors(source.signature.names, arrays)
        if not source.by_value and _native.list_tensors(inputs) == sorted(self._current.inputs):
            return self._cache.put(source.key(arrays), self._current)
        step = self._compile(source.load(inputs))
        return self._cache.put(source.key(arrays), step)

    def _switch_to(self, step: _Step) -> None:
        if step is not self._current:
            _native.resume(step.trainer, _native.checkpoint(self._current.trainer))
            self._current = step

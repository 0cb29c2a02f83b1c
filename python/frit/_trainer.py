"""Whole training steps: forward, backward and optimizer as one program."""

from __future__ import annotations

import dataclasses
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from frit import (
    _arrays,
    _files,
    _gpus,
    _locks,
    _native,
    _ranks,
    _training_settings,
    _warnings,
)
from frit._native import Error
from frit._options import (
    DEFAULT_CACHE_SIZE,
    DEFAULT_DETERMINISTIC_MEGABYTES,
    Names,
    Options,
    check_flag,
    check_integer,
    check_number,
    check_path,
    split,
)
from frit._signature import Values, check_present, split_labels
from frit._source import ModelLike, Path, Source, Weights
from frit._steps import Evaluation, Step, Traces, give_warnings
from frit._training_settings import NOT_GIVEN

if TYPE_CHECKING:
    from torch.nn import Module

    from frit._torch.trained_module import Batch, TrainedModule

_STATE_PREFIX = "optimizer/"
_GRADIENT_PREFIX = "gradient/"
_RUN_COUNT = "optimizer/runs"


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
        groups: Iterable[Mapping[str, Any]] | None = NOT_GIVEN,
        loss: str | None = NOT_GIVEN,
        quantize: str | None = NOT_GIVEN,
        quantize_skip: Names | None = NOT_GIVEN,
        metrics: Names = (),
        memory_budget: int | None = None,
        data_parallel: bool = True,
        shard_optimizer: bool = False,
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
                "groups": groups,
                "loss": loss,
                "quantize": quantize,
                "quantize_skip": quantize_skip,
            }
        )
        check_path("weights", weights, (Mapping,))
        check_path("resume", resume)
        if weights is not None and resume is not None:
            raise Error("a checkpoint holds the weights, so weights cannot go with resume")
        # The checkpoint is kept here until a step is compiled that can load it.
        if resume is not None and "lr" not in self._given and "groups" in self._given:
            self._given["groups"] = _training_settings.without_own_rates(groups)
        self._resumed = None if resume is None else self._read_checkpoint(resume)
        self._given = {name: value for name, value in self._given.items() if value is not None}
        torch = sys.modules.get("torch")
        module: Any = model if torch is not None and isinstance(model, torch.nn.Module) else None
        if module is not None and self._given.get("optimizer") == "none" and (weights or resume):
            raise Error("with optimizer='none' the module has the weights, so load them into it")
        if "groups" in self._given:
            names = {} if module is None else {id(x): n for n, x in module.named_parameters()}
            self._given["groups"] = _training_settings.groups_as_flag(
                self._given["groups"], self._given, names
            )
        settings = _training_settings.settings_from(self._given)
        check_integer("cache_size", cache_size, least=1)
        rank, ranks = _ranks.join() if check_flag("data_parallel", data_parallel) else _ranks.ALONE
        self._settings = dataclasses.replace(
            settings,
            metrics=split(metrics, "metrics"),
            shard_optimizer=check_flag("shard_optimizer", shard_optimizer),
            rank=rank,
            ranks=ranks,
        )
        self._lr = self._settings.lr
        self._metrics: dict[str, Any] = {}
        self._has_gradients = False
        self._compilations = 0
        # The steps that have reached the compiled code, which tells other ranks of a failure.
        self._started = 0
        options = Options(
            target,
            arch,
            _native.threads_for_rank() if threads == 0 and ranks > 1 else threads,
            allow_tf32,
            exact_shapes=exact_shapes,
            # A trace holds its first weights, but a variant holds only code.
            cache_size=max(cache_size, DEFAULT_CACHE_SIZE),
            autotune=autotune,
            deterministic_megabytes=deterministic_megabytes,
            is_training=True,
            memory_budget=memory_budget,
        )
        self._options = options.with_passes(passes, enable_passes, disable_passes)
        _native.pipeline(self._options)
        # Reentrant, since a signal's handler may save amid a step.
        self._lock = _locks.open_after_fork(threading.RLock())
        # The step that holds the present weights. A module has none before its first batch.
        self._current: Step | None = None
        self._evaluations: Traces[Evaluation] | None = None
        # The files that `save` may not replace. It may replace a single file of weights, since a
        # checkpoint is a later form of that.
        self._input_paths: list[bytes] = []
        if isinstance(weights, str | os.PathLike):
            paths = _files.paths_of_tensors(os.fsdecode(weights))
            self._input_paths = paths if len(paths) > 1 else []
        self._model: Source | TrainedModule
        if module is not None:
            self._model = trained = self._take_module(module, weights)
            self._is_torch = True
            # A trace has the loss in it already.
            self._loss = self._settings.loss
            self._settings = dataclasses.replace(self._settings, loss="")
            tracer = trained.tracer(self._loss, self._settings.metrics, memory_budget is not None)
            self._cache_size = cache_size
            self._steps: Traces[Step] = Traces(tracer, cache_size, exact_shapes)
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

    @property
    def rank(self) -> int:
        """This process's number among those that train together."""
        return self._settings.rank

    @property
    def ranks(self) -> int:
        return self._settings.ranks

    @property
    def metrics(self) -> dict[str, Any]:
        """The last step's outputs that the option `metrics` names."""
        return self._metrics

    def step(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs one batch, and returns its loss. A step that fails changes nothing.

        The loss is a float. For a batch on a GPU it is a tensor there, which is not waited for.
        """
        started = self._started
        try:
            return self._step(args, kwargs)
        except Exception as error:
            if self.ranks > 1 and self._started == started:
                _native.fail_step(f"{type(error).__name__}: {error}"[:200])
            raise

    def _step(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        source = self._model
        if not isinstance(source, Source):
            return self._step_module(source, source.batch(args, kwargs))
        batch = self._flatten(source, args, kwargs)
        arrays = _native.view(list(batch.values()), list(batch))
        with self._lock:
            assert self._current is not None
            return self._run(self._current, list(batch.values()), arrays)

    def evaluate(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The model's outputs by name, on the present weights and in evaluation mode."""
        source = self._model
        with self._lock:
            if isinstance(source, Source):
                assert self._current is not None
                batch = self._flatten(source, args, kwargs)
                self._current.check(list(batch.values()))
                is_torch = _arrays.has_torch_tensor(batch.values())
                outputs = _native.evaluate(self._current.trainer, _arrays.copy_in(batch))
            else:
                is_torch, outputs = True, self._evaluate_module(source, source.batch(args, kwargs))
        give_warnings()
        return _with_numbers(_arrays.copy_out(outputs, is_torch, lambda _: True))

    def gradients(self) -> dict[str, Any]:
        """Copies of the last step's gradients, which only `optimizer="none"` gives."""
        with self._lock:
            if self._current is None or not self._has_gradients:
                raise Error("only a step with optimizer='none' gives gradients")
            results = _native.step_results(self._current.trainer)
            found = _arrays.copy_out(results, self._is_torch, _is_gradient)
        paired = self._described().complex_weights
        named = {name.removeprefix(_GRADIENT_PREFIX): x for name, x in found.items()}
        return {name: _arrays.as_complex(x) if name in paired else x for name, x in named.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Changes parameters that are trained, or buffers that the model changes."""
        with self._lock:
            if self._current is None:
                raise Error("a module has no step to change before its first batch: use weights=")
            for name, value in weights.items():
                array = _native.view([_arrays.as_pairs(_gpus.on_host(value))], [name])
                _native.set_weight(self._current.trainer, name, array)

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters and buffers: torch tensors if the last batch had any."""
        model, described = self._model, self._described()
        transient, paired = described.transient_buffers, described.complex_weights
        if not isinstance(model, Source) and self._settings.optimizer == "none":
            present = model.present_tensors().items()
            return {n: x.detach().to("cpu", copy=True) for n, x in present if n not in transient}
        if self._current is None and not isinstance(model, Source):
            return {name: x.clone() for name, x in model.state.items() if name not in transient}
        weights = _arrays.copy_out(
            self._weights(),
            self._is_torch,
            lambda name: _is_weight(name) and name not in transient,
        )
        return {name: _arrays.as_complex(x) if name in paired else x for name, x in weights.items()}

    def save(self, path: Path) -> None:
        """Writes a checkpoint, whole or not at all, which `resume` and `weights` take."""
        _files.check_is_no_input(path, self._input_paths)
        if not isinstance(self._model, Source) and self._settings.optimizer == "none":
            raise Error(
                "with optimizer='none' the module has the weights, so save its state_dict()"
            )
        if self.rank > 0 and not self._settings.shard_optimizer:
            return
        checkpoint = self._checkpoint()
        if self.rank > 0:
            return
        always = {"optimizer": self._settings.optimizer, "lr": self._lr}
        flags = _training_settings.as_flags(self._given | always)
        _native.add_settings(checkpoint, list(flags.items()))
        _native.write_checkpoint(checkpoint, os.fsencode(path))

    def _described(self) -> Any:
        return self._model.signature if isinstance(self._model, Source) else self._model

    def _flatten(
        self, source: Source, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        added = {}
        if self._settings.loss:
            args, kwargs, added["labels"] = split_labels(args, kwargs)
        values = source.signature.flatten(args, kwargs)
        batch = dict(zip(source.signature.names, values, strict=True)) | added
        check_present(list(batch), list(batch.values()))
        return batch

    def _weights(self) -> _native.Tensors:
        with self._lock:
            if self._current is None:
                return self._checkpoint()
            return _native.own_state(self._current.trainer, False)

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

    def _compile(self, source: Source) -> Step:
        options = self._options
        if options.memory_budget is None and options.passes is None and self._has_checkpoints():
            options = dataclasses.replace(options, memory_budget=0)
        step = Step(source, options, self._settings, self._lock)
        self._compilations += 1
        return step

    def _has_checkpoints(self) -> bool:
        return not isinstance(self._model, Source) and self._steps.tracer.purpose.saves_memory

    def _switch_to(self, step: Step) -> None:
        if step is self._current:
            return
        if self._current is not None:
            _native.hand_over(self._current.trainer, step.trainer)
            # What was live is now compiled in, or the other way round.
            if _native.state_names(self._current.trainer) != _native.state_names(step.trainer):
                self._evaluations = None
        elif self._resumed is not None:
            _native.resume(step.trainer, self._resumed)
        if self._current is None:
            self._evaluations = None
        self._current, self._resumed = step, None

    def _run(self, step: Step, batch: Values, arrays: _native.Arrays) -> Any:
        step.check(batch)
        self._switch_to(step)
        self._is_torch = not isinstance(self._model, Source) or _arrays.has_torch_tensor(batch)
        self._has_gradients = False
        self._started += 1
        try:
            if (gpu := arrays.gpu) == _gpus.HOST:
                loss = _native.step(step.trainer, arrays, self._lr)
            else:
                loss = _arrays.allocator(_native.loss_dtype(step.trainer), (), True, gpu)()
                stream = _gpus.stream_for(step, gpu)
                _native.enqueue_step(step.trainer, arrays, self._lr, loss, stream)
            self._has_gradients = self._settings.optimizer == "none"
            if self._settings.metrics:
                results = _native.step_results(step.trainer)
                metrics = _arrays.copy_out(results, self._is_torch, lambda n: not _is_gradient(n))
                self._metrics = _with_numbers(metrics)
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
            self._follow_module()
            step = self._steps.find(batch, self._can_switch_to) or self._trace(module, batch)
            tensors = list(map(_arrays.as_pairs, batch.tensors))
            arrays = _native.view(tensors, step.signature.names)
            if self._settings.optimizer != "none":
                return self._run(step, tensors, arrays)
            is_first = self._current is None
            if step is not self._current:
                self._switch_to(step)
                self._follow_module()
            loss = self._run(step, tensors, arrays)
            self._hand_to_module(module, has_new_weights=is_first and self.ranks > 1)
            return loss

    def _follow_module(self) -> None:
        """Under the caller's own optimizer, the module has the present weights."""
        module = self._model
        if isinstance(module, Source) or self._settings.optimizer != "none":
            return
        present = module.present_tensors()
        live = set() if self._current is None else set(_native.state_names(self._current.trainer))
        if changed := module.follow(present.keys() - live, self._options):
            if self._current is not None:
                _warnings.warn(
                    f"'{min(changed)}' is frozen but has changed, so Frit compiles again"
                )
                for name in changed:
                    array = _native.view([_arrays.as_pairs(module.state[name].detach())], [name])
                    _native.replace_if_held(self._current.trainer, name, array)
            self._steps.clear()
            self._evaluations = None
        if live:
            self.set_weights({name: present[name] for name in live if name in present})

    def _update_copies(self, module: TrainedModule) -> None:
        """Gives the next trace the present weights."""
        if self._settings.optimizer == "none":
            module.follow(module.present_tensors(), self._options)
        elif self._current is not None:
            module.replace_weights(_arrays.copy_out(self._weights(), True, _is_weight))

    def _hand_to_module(self, module: TrainedModule, has_new_weights: bool) -> None:
        assert self._current is not None
        present, gradients = module.present_tensors(), self.gradients()
        for name, gradient in gradients.items():
            x = present[name]
            x.grad = gradient.to(x.device) if x.grad is None else x.grad.add_(gradient.to(x.device))
        trained = {id(present[name]) for name in gradients}
        live = {name for name in _native.state_names(self._current.trainer) if name in present}
        changed = {name for name in live if has_new_weights or id(present[name]) not in trained}
        if changed:
            for name, value in _arrays.copy_out(
                self._weights(), True, changed.__contains__
            ).items():
                _arrays.as_pairs(present[name].detach()).copy_(value)

    def _evaluate_module(self, module: TrainedModule, batch: Batch) -> _native.Tensors:
        self._follow_module()
        trainer = None if self._current is None else self._current.trainer
        live = () if trainer is None else tuple(_native.state_names(trainer))

        def compile_source(source: Source) -> Evaluation:
            return Evaluation(source, self._options, self._settings, live)

        with module.evaluating():
            if (traces := self._evaluations) is None:
                tracer = module.tracer(self._loss, None, False)
                traces = Traces[Evaluation](tracer, self._cache_size, self._options.exact_shapes)
                self._evaluations = traces
            if (evaluation := traces.find(batch)) is None:
                self._update_copies(module)
                evaluation = traces.add(batch, compile_source)
        tensors = [_arrays.as_pairs(_gpus.on_host(x)) for x in batch.tensors]
        arrays = _native.view(tensors, evaluation.names)
        return _native.run_evaluation(evaluation.native, trainer, arrays)

    def _can_switch_to(self, step: Step) -> bool:
        """Not if it has compiled in a buffer that another trace has changed since."""
        try:
            self._switch_to(step)
        except Error:
            return False
        return True

    def _trace(self, module: TrainedModule, batch: Batch) -> Step:
        state = None if self._current is None else _native.own_state(self._current.trainer, True)
        self._update_copies(module)

        def check(step: Step) -> None:
            if state is not None:
                _check_same_training(state, _native.own_state(step.trainer, True))

        step = self._steps.add(batch, self._compile, check)
        for index in step.changed_inputs:
            _warnings.warn(
                f"the model changes input '{step.signature.names[index]}' in place, but a "
                "training step changes only its own copy"
            )
        return step


def _is_gradient(name: str) -> bool:
    return name.startswith(_GRADIENT_PREFIX)


def _with_numbers(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.item() if x.ndim == 0 else x for name, x in arrays.items()}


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

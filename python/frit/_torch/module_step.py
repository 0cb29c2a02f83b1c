"""Exports a module for training, so that the program's gradients are eager's.

`torch.export` records only the forward pass, which Frit then differentiates. That gives the fastest
step, and is right unless the module has a backward pass of its own. Then PyTorch traces both.
"""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy
import torch
import torch.nn.functional as F
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.stateless import _reparametrize_module

from frit import _warnings
from frit._native import Error, UnsupportedError
from frit._torch.attributes import Attributes
from frit._torch.checkpointing import noticing_checkpoints, saving_to_disk, without_checkpoints
from frit._torch.decompositions import decompositions
from frit._torch.module_state import (
    Tensors,
    autocast_dtypes,
    copies_of,
    gpus_of,
    holding,
    restoring,
    tensors_of,
)
from frit._torch.varying_sizes import Axes, SizeGuards, export_varying

# Computes the outputs from a batch's tensors. Both are by name, and a step's first is its loss.
Outputs = Callable[[Mapping[str, Tensor]], Tensors]
T = TypeVar("T")
Accept = Callable[[torch.export.ExportedProgram], T]

# Calls that change gradients, or let a model do so, and that leave no trace in an exported program.
_UNRECORDED = {
    Tensor.register_hook,
    Tensor.backward,
    torch.autograd.grad,
    Tensor.grad_fn.__get__,
    Tensor.data.__get__,
    Tensor.data.__set__,
}
# Asking for one more gradient changes no other.
_REQUIRING = {Tensor.requires_grad_, Tensor.requires_grad.__set__}
_ATTENTION = {F.scaled_dot_product_attention, F.multi_head_attention_forward}
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


@dataclasses.dataclass
class _Outcome:
    outputs: list[Tensor]
    gradients: Tensors
    # The parameters and buffers after the forward pass.
    state: Tensors


class _Watcher(torch.overrides.TorchFunctionMode):
    saw_unrecorded = saw_attention = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.saw_unrecorded |= function in _UNRECORDED or torch.is_inference_mode_enabled()
        if function in _REQUIRING:
            self.saw_unrecorded |= not all([*args[1:], *(kwargs or {}).values()])
        self.saw_attention |= function in _ATTENTION
        return function(*args, **kwargs or {})


def _has_custom_function(loss: Tensor) -> bool:
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            is_checkpoint = node.name() == "CheckpointFunctionBackward"
            if isinstance(node, torch.autograd.function.BackwardCFunction) and not is_checkpoint:
                return True
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return False


def _python_generators() -> tuple[Any, ...]:
    _, keys, *position = numpy.random.get_state()
    return random.getstate(), bytes(keys), position


def _gradients(parameters: Mapping[str, Tensor], loss: Tensor) -> Tensors:
    # Not autograd.grad, which a reentrant checkpoint refuses and some hooks do not see.
    if loss.requires_grad and torch.is_grad_enabled():
        loss.backward()
    return {name: x.grad for name, x in parameters.items() if x.grad is not None}


@contextlib.contextmanager
def _without_onednn() -> Iterator[None]:
    """oneDNN's LSTM has a backward op that cannot be traced."""
    was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


class _Exportable(torch.nn.Module):
    """Has the module's tensors under the same names, and returns only the wanted outputs."""

    def __init__(self, module: torch.nn.Module, outputs: Outputs) -> None:
        super().__init__()
        for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            setattr(self, table, getattr(module, table))
        self._frit_outputs = outputs

    def forward(self, **batch: Tensor) -> Tensors:
        with without_checkpoints():
            return self._frit_outputs(batch)


class _Graph(NamedTuple):
    """What it takes to run an export in PyTorch, without its weights."""

    module: torch.fx.GraphModule
    input_specs: Sequence[Any]
    constants: Tensors
    num_outputs: int

    @classmethod
    def of(cls, program: torch.export.ExportedProgram) -> "_Graph":
        signature = program.graph_signature
        count = len(signature.user_outputs)
        return cls(program.graph_module, signature.input_specs, program.constants, count)


class VaryingTrace(NamedTuple):
    guards: SizeGuards
    graph: _Graph


@dataclasses.dataclass
class Purpose:
    # If false, the trace is for an evaluation, which has no backward pass.
    trains: bool
    # Whether there is a memory budget. An eager run sets it if the module has checkpoints.
    saves_memory: bool = False


class StepExporter:
    def __init__(
        self,
        module: torch.nn.Module,
        state: Tensors,
        outputs: Outputs,
        batch: Tensors,
        purpose: Purpose,
    ) -> None:
        """`state` has the values of the module's parameters and buffers."""
        self._module, self._state, self._outputs, self._batch = module, state, outputs, batch
        self._purpose = purpose

    def export(self, accept: Accept[T], varying: Axes | None) -> tuple[T, VaryingTrace | None]:
        """Returns `accept` of the first export that matches eager. `accept` may raise `Error`.

        It also returns the trace, if that holds for other shapes than the batch's.
        """
        with torch.inference_mode(False), torch.set_grad_enabled(self._purpose.trains):
            eager, has_own_backward = self._run_eager()
            obstacle = "it has a backward pass of its own" if has_own_backward else None
            if varying is not None and obstacle is None:
                try:
                    return self._export_varying(accept, eager, varying)
                # Whatever is wrong with the module itself comes up again below.
                except Exception as error:
                    obstacle = _cause_of(error)
            if has_own_backward and gpus_of(self._module):
                # A GPU's fused attention has a backward op that Frit cannot take from a trace.
                with sdpa_kernel(SDPBackend.MATH):
                    accepted = self._export_fixed(accept, *self._run_eager())
            else:
                accepted = self._export_fixed(accept, eager, has_own_backward)
            if varying is not None and obstacle is not None:
                _warn_of_tracing_again(obstacle)
            return accepted, None

    def _export_varying(
        self, accept: Accept[T], eager: _Outcome, varying: Axes
    ) -> tuple[T, VaryingTrace]:
        with holding(self._module, self._state):
            with restoring(self._module):
                exportable = _Exportable(self._module, self._outputs)
                program = export_varying(exportable, copies_of(self._batch), varying)
            trace = VaryingTrace(SizeGuards(program), _Graph.of(program))
            _compare(self._run_graph(trace.graph), eager)
            return accept(program), trace

    def agrees_with(self, trace: VaryingTrace) -> bool:
        """Whether a trace that was made at another shape matches eager at this one."""
        with torch.inference_mode(False), torch.set_grad_enabled(self._purpose.trains):
            eager, has_own_backward = self._run_eager()
            try:
                with holding(self._module, self._state):
                    _compare(self._run_graph(trace.graph), eager)
            except Exception as error:
                _warn_of_tracing_again(f"at this shape {_cause_of(error)}")
                return False
        return not has_own_backward

    def _export_fixed(self, accept: Accept[T], eager: _Outcome, has_own_backward: bool) -> T:
        ways = [self._export_forward, self._export_both][: 2 if self._purpose.trains else 1]
        failures = []
        for way in ways[:: -1 if has_own_backward else 1]:
            try:
                with holding(self._module, self._state):
                    program = way()
                    _compare(self._run_graph(_Graph.of(program)), eager)
                    accepted = accept(program)
            # PyTorch's tracers, and the model's code under them, may raise any exception.
            except Exception as error:
                traced = "backward" if way == self._export_both else "forward"
                failures.append(f"with its {traced} pass traced: {_cause_of(error)}")
                last_error = error
                continue
            if has_own_backward and failures:
                _warnings.warn(
                    "the module has a backward pass of its own, which Frit leaves out, since "
                    f"the first gradients are the same without it; {failures[0]}"
                )
            return accepted
        task = f"cannot {'train' if self._purpose.trains else 'evaluate'} the module:"
        raise UnsupportedError("\n  ".join([task, *failures])) from last_error

    def _sparing_memory(self) -> contextlib.AbstractContextManager[None]:
        return saving_to_disk() if self._purpose.saves_memory else contextlib.nullcontext()

    def _note_checkpoint(self) -> None:
        self._purpose.saves_memory = self._purpose.trains

    def _run_eager(self) -> tuple[_Outcome, bool]:
        module, watcher = self._module, _Watcher()
        with holding(module, self._state), self._sparing_memory():
            attributes, generators = Attributes(module), _python_generators()
            with noticing_checkpoints(self._note_checkpoint), watcher:
                outputs = list(self._outputs(copies_of(self._batch)).values())
            loss = outputs[0]
            if generators != _python_generators():
                _warnings.warn(
                    "the module draws from Python's or NumPy's generator, which a compiled step "
                    "does only when it is traced: draw with torch"
                )
            has_hooks = any(getattr(x, h, None) for x in module.parameters() for h in _HOOKS)
            has_own_backward = self._purpose.trains and (
                watcher.saw_unrecorded or has_hooks or _has_custom_function(loss)
            )
            if has_own_backward and watcher.saw_attention and loss.is_cuda:
                _warnings.warn(
                    "the module has a backward pass of its own, so its attention is not fused, and "
                    "takes memory for every score: use torch.compile"
                )
            gradients = _gradients(dict(module.named_parameters()), loss)
            if changed := attributes.changed(only_plain=True):
                _warnings.warn(
                    f"the module changes {', '.join(changed)}, which a compiled step does not: "
                    "make each a buffer, or change it between steps"
                )
            state = {name: x.data for name, x in tensors_of(module).items()}
            return _Outcome([x.detach() for x in outputs], gradients, state), has_own_backward

    def _run_graph(self, graph: _Graph) -> _Outcome:
        """Runs it in PyTorch with eager's random numbers, so that only the trace can differ."""
        devices = {name: x.device for name, x in tensors_of(self._module).items()}
        state, batch = copies_of(self._state, devices), copies_of(self._batch)
        parameters = dict(self._module.named_parameters())
        parameters = {n: state[n].requires_grad_(x.requires_grad) for n, x in parameters.items()}
        tensors = copies_of(graph.constants) | state
        specs = graph.input_specs
        batch_values = iter(batch.values())
        inputs = [tensors[spec.target] if spec.target else next(batch_values) for spec in specs]
        with self._sparing_memory():
            outputs = graph.module(*inputs)[-graph.num_outputs :]
            gradients = _gradients(parameters, outputs[0])
        return _Outcome([x.detach() for x in outputs], gradients, state)

    def _export(self, outputs: Outputs) -> torch.export.ExportedProgram:
        with restoring(self._module):
            exportable = _Exportable(self._module, outputs)
            return torch.export.export(exportable, (), copies_of(self._batch), strict=False)

    def _export_forward(self) -> torch.export.ExportedProgram:
        return self._export(self._outputs)

    def _export_both(self) -> torch.export.ExportedProgram:
        module = self._module
        own = dict(module.named_parameters()) | dict(module.named_buffers())
        trace = make_fx(
            functools.partial(self._forward_and_backward, own),
            decompositions(),
            tracing_mode="fake",
            _allow_non_fake_inputs=True,
        )
        with restoring(module), enable_python_dispatcher(), _without_onednn():
            stand_ins = {n: x.detach().requires_grad_(x.requires_grad) for n, x in own.items()}
            both = trace(stand_ins, copies_of(self._batch))

        def outputs(batch: Mapping[str, Tensor]) -> Tensors:
            tensors = tensors_of(module)
            with torch.no_grad(), torch._C._DisableAutocast():
                values, gradients = both({name: tensors[name] for name in own}, batch)
            if not gradients:
                return dict(values)
            first, value = next(iter(values.items()))
            # This sum has the traced gradients as its own. The loss is then written over it, unseen
            # by autograd, so Frit never computes the sum itself.
            total = sum(
                (tensors[n] * g.detach()).sum().to(value.dtype) for n, g in gradients.items()
            )
            total.detach().copy_(value.reshape(()))
            return {**values, first: total}

        return self._export(outputs)

    def _forward_and_backward(
        self, own: Tensors, tensors: Tensors, batch: Tensors
    ) -> tuple[Tensors, Tensors]:
        module = self._module
        for name, x in own.items():
            for hook in (x._backward_hooks or {}).values():
                tensors[name].register_hook(hook)
            for hook in (x._post_accumulate_grad_hooks or {}).values():
                tensors[name].register_post_accumulate_grad_hook(hook)
        with _reparametrize_module(module, dict(tensors), tie_weights=True), without_checkpoints():
            outputs = self._outputs(batch)
            loss = next(iter(outputs.values()))
            gradients = _gradients({n: tensors[n] for n, _ in module.named_parameters()}, loss)
            for name, x in module.named_buffers():
                if name in tensors and x is not tensors[name]:
                    tensors[name].detach().copy_(x.detach())
        return {name: x.detach() for name, x in outputs.items()}, gradients


def _warn_of_tracing_again(cause: str) -> None:
    _warnings.warn(f"the module is traced again for each new shape: {cause}")


def _cause_of(error: Exception) -> str:
    return str(error).strip() if isinstance(error, Error) else _summary(error)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _largest(tensors: Sequence[Tensor]) -> float:
    return max(
        (float(x.detach().nan_to_num(0, 0, 0).abs().max()) for x in tensors if x.numel()), default=0
    )


def _differing(actual: Tensors, expected: Tensors, rounding: float, noise: float = 0) -> list[str]:
    def is_same(a: Tensor | None, b: Tensor | None) -> bool:
        if a is None or b is None:
            return not any(x.any() for x in (a, b) if x is not None)
        a, b = a.detach().to_dense(), b.to_dense()
        if a.shape != b.shape or not b.is_floating_point():
            return torch.equal(a, b)
        bound = max(rounding, 4 * torch.finfo(b.dtype).eps) * _largest([b]) + noise
        return torch.allclose(a.to(b.dtype), b, rtol=0, atol=bound, equal_nan=True)

    return [n for n in expected | actual if not is_same(actual.get(n), expected.get(n))]


def _compare(actual: _Outcome, eager: _Outcome) -> None:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        return ", ".join(f"'{name}'" for name in names[:5]) + more

    # Decomposed ops round differently, and a gradient that should be zero is nothing but rounding
    # error.
    rounding = 0.02 if any(autocast_dtypes()) else 1e-4
    noise = rounding / 100 * _largest([g.to_dense() for g in eager.gradients.values()])
    if names := _differing(actual.gradients, eager.gradients, rounding, noise):
        raise Error(f"the gradient of {listed(names)} is not eager's")
    if names := _differing(actual.state, eager.state, rounding):
        raise Error(f"the forward pass leaves {listed(names)} with other values than eager does")
    for position, (own, wanted) in enumerate(zip(actual.outputs, eager.outputs, strict=True)):
        if not _differing({"": own.flatten()}, {"": wanted.flatten()}, rounding):
            continue
        if position == 0 and own.numel() == wanted.numel() == 1:
            raise Error(f"the loss is {own.item()}, and eager's is {wanted.item()}")
        raise Error(f"output {position} is not eager's")

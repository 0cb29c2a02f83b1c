"""A `torch.nn.Module` as `frit.Trainer` takes it: traced for each kind of batch that it meets."""

import contextlib
import functools
import inspect
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

from frit import _arrays
from frit._native import Error
from frit._options import Options
from frit._signature import split_labels
from frit._torch.attributes import Attributes
from frit._torch.freezing import fingerprint
from frit._torch.module_state import Tensors, autocast_dtypes, copies_of, gpus_of, tensors_of
from frit._torch.module_step import Accept, Purpose, StepExporter, T, VaryingTrace
from frit._torch.varying_sizes import Axes


class Batch:
    """The arguments of one call."""

    def __init__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        leaves, self._structure = pytree.tree_flatten((args, dict(kwargs)))
        self._leaves = [torch.tensor(x) if isinstance(x, numpy.ndarray) else x for x in leaves]
        self.tensors = [x for x in self._leaves if torch.is_tensor(x)]
        # All that a trace depends on, apart from the tensors' sizes and strides.
        self.kind: Hashable = (
            tuple(map(_kind_of, self._leaves)),
            self._structure,
            autocast_dtypes(),
            torch.get_default_dtype(),
        )
        self.key: Hashable = self.kind, tuple((x.shape, x.stride()) for x in self.tensors)

    def sizes(self) -> list[int]:
        return [size for x in self.tensors for size in x.shape]

    def named_tensors(self, module: torch.nn.Module) -> Tensors:
        """Copies, which share no memory. Export would take one tensor given twice for one input."""
        parameters = list(inspect.signature(module.forward).parameters)
        named: Tensors = {}
        for (kind, first, *rest), leaf in pytree.tree_leaves_with_path(self._with(self.tensors)):
            if torch.is_tensor(leaf):
                is_named = kind.idx == 0 and first.idx < len(parameters)
                path = parameters[first.idx] if is_named else str(first)
                name = "_".join(re.findall(r"[A-Za-z0-9]+", path + pytree.keystr(tuple(rest))))
                # Not input_N, which is what an export calls an argument named `input`.
                name = name if name.isidentifier() and name not in named else f"tensor_{len(named)}"
                named[name] = leaf.detach().clone()
        return named

    def outputs(
        self,
        module: torch.nn.Module,
        loss: str,
        metrics: Sequence[str] | None,
        tensors: Mapping[str, torch.Tensor],
    ) -> Tensors:
        """The loss and the metrics, or with None all that the module returns."""
        args, kwargs = self._with(list(tensors.values()))
        if loss:
            args, kwargs, labels = split_labels(args, kwargs)
        leaves = pytree.tree_leaves_with_path(module(*args, **kwargs))
        named = {".".join(map(_name_of, path)) or "output": x for path, x in leaves}
        if loss:
            named = _with_loss(named, loss, labels)
        first: Any
        first_name, first = next(iter(named.items()), ("", None))
        is_loss = torch.is_tensor(first) and first.is_floating_point() and first.numel() == 1
        if metrics is not None and not is_loss:
            found = f"{first.dtype} {list(first.shape)}" if torch.is_tensor(first) else repr(first)
            raise Error(f"the module's first output must be its loss: one float, not {found}")
        if is_loss:
            others = {name: x for name, x in named.items() if name not in (first_name, "loss")}
            named = {"loss": first} | others
        named = {name: x for name, x in named.items() if torch.is_tensor(x)}
        for name in metrics or ():
            if name not in named:
                known = ", ".join(named)
                raise Error(f"the model has no output named '{name}'; its outputs are {known}")
        return named if metrics is None else {name: named[name] for name in ("loss", *metrics)}

    def _with(self, tensors: list[torch.Tensor]) -> Any:
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self._leaves]
        return self._structure.unflatten(leaves)


class TracedBatches:
    """The batches that one trace holds for: those of one shape, or those that pass its guards."""

    def __init__(self, example: Batch, varying: VaryingTrace | None) -> None:
        self._kind, self._key, self.varying = example.kind, example.key, varying
        # For each axis, the extremes at which the trace has been compared with eager.
        self._least = self._most = example.sizes()
        self._example = [torch.empty_like(x, device="meta") for x in example.tensors]

    def include(self, batch: Batch) -> bool:
        return batch.key == self._key or self._admit(batch.kind, batch.tensors)

    def replace(self, earlier: "TracedBatches") -> bool:
        """Whether they include the batch that `earlier` was traced for."""
        return self._admit(earlier._kind, earlier._example)

    def is_past_those_compared(self, batch: Batch) -> bool:
        bounds = zip(self._least, batch.sizes(), self._most, strict=True)
        return not all(least <= size <= most for least, size, most in bounds)

    def note_compared(self, batch: Batch) -> None:
        self._least = list(map(min, self._least, batch.sizes()))
        self._most = list(map(max, self._most, batch.sizes()))

    def _admit(self, kind: Hashable, tensors: list[torch.Tensor]) -> bool:
        varying = self.varying
        return varying is not None and kind == self._kind and varying.guards.admit(tensors)


def _name_of(key: Any) -> str:
    return str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))


def _with_loss(outputs: dict[str, Any], loss: str, labels: torch.Tensor) -> dict[str, Any]:
    """As `AddLoss` does for a file."""
    predicted = next(iter(outputs.values()))
    shape = predicted.shape if loss == "mse" else predicted.shape[:-1]
    if labels.shape != shape:
        raise Error(f"the labels must have the shape {list(shape)}, not {list(labels.shape)}")
    if loss == "mse":
        return {"": F.mse_loss(predicted, labels)} | outputs
    scores, labels = predicted.reshape(-1, predicted.shape[-1]), labels.reshape(-1)
    accuracy = (scores.argmax(1) == labels).sum() / (labels != -100).sum()
    return {"": F.cross_entropy(scores, labels)} | outputs | {"accuracy": accuracy}


def _kind_of(leaf: Any) -> Hashable:
    if torch.is_tensor(leaf):
        return leaf.dim(), leaf.dtype
    if leaf is not None and not isinstance(leaf, int | float | str | numpy.generic | torch.dtype):
        raise TypeError(f"a batch holds tensors, numbers and strings, not {type(leaf).__name__}")
    # repr tells 1 from 1.0 and True, and 0.0 from -0.0.
    return repr(leaf)


class TrainedModule:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        tensors = tensors_of(module)
        for name, x in tensors.items():
            if torch.nn.parameter.is_lazy(x) or not (x.is_cpu or x.is_cuda):
                raise Error(f"'{name}' must have its values in host memory or on a CUDA GPU")
        with torch.inference_mode(False):
            # On the host, since a GPU has the step's own copy to hold.
            self.state = copies_of(tensors, dict.fromkeys(tensors, "cpu"))
        self.complex_weights = frozenset(name for name, x in tensors.items() if x.is_complex())
        self.transient_buffers = frozenset(self.state.keys() - module.state_dict().keys())
        # Those of the module's tensors, when `follow` last saw them.
        self._fingerprints: dict[str, bytes] = {}

    def follow(self, names: Iterable[str], options: Options) -> list[str]:
        """Copies again those of these tensors that have changed, and returns their names."""
        present, changed = self.present_tensors(), []
        for name in names:
            x, own = present[name], self.state.get(name)
            if own is None or own.shape != x.shape or own.dtype != x.dtype:
                raise Error(f"'{name}' is new or has another type: make a new Trainer")
            if (found := fingerprint(_arrays.as_pairs(x), options)) == self._fingerprints.get(name):
                continue
            if found != fingerprint(_arrays.as_pairs(own), options):
                own.detach().copy_(x.detach())
                changed.append(name)
            self._fingerprints[name] = found
        return changed

    def batch(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Batch:
        return Batch(args, kwargs)

    def replace_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        for name, x in weights.items():
            if (own := self.state.get(name)) is None:
                raise Error(f"the model has no weight named '{name}'")
            own = _arrays.as_pairs(own)
            if (x.dtype, x.shape) != (own.dtype, own.shape):
                wanted, given = (f"{each.dtype} {list(each.shape)}" for each in (own, x))
                raise Error(f"weight '{name}' must be {wanted}, not {given}")
            own.copy_(x)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = {inner: inner.training for inner in self.module.modules()}
        try:
            self.module.eval()
            yield
        finally:
            for inner, was_training in modes.items():
                inner.training = was_training

    def present_tensors(self) -> Tensors:
        return tensors_of(self.module)

    def tracer(self, loss: str, metrics: Sequence[str] | None, saves_memory: bool) -> "Tracer":
        """With None for the metrics, it traces evaluations."""
        return Tracer(self, loss, metrics, Purpose(metrics is not None, saves_memory))


class Tracer:
    def __init__(
        self, trained: TrainedModule, loss: str, metrics: Sequence[str] | None, purpose: Purpose
    ) -> None:
        self._module, self._state, self.purpose = trained.module, trained.state, purpose
        self._loss, self._metrics = loss, metrics
        self._attributes = Attributes(self._module)
        # For each kind of batch, the shapes that it has been traced at.
        self._traced_shapes: dict[Hashable, set[tuple[torch.Size, ...]]] = {}
        self._may_vary = True

    def has_changed(self) -> bool:
        """Whether the module's attributes have changed since this last returned True."""
        if changed := bool(self._attributes.changed()):
            self._attributes = Attributes(self._module)
        return changed

    def export(
        self, batch: Batch, accept: Accept[T], exact_shapes: bool
    ) -> tuple[TracedBatches, T]:
        axes = self._varying_axes(batch) if self._may_vary and not exact_shapes else None
        accepted, varying = self._exporter(batch).export(accept, axes)
        self._free_gpu_memory()
        # A first call may fill the module's caches, which needs no second trace.
        self._attributes = Attributes(self._module)
        return TracedBatches(batch, varying), accepted

    def confirms(self, traced: TracedBatches, batch: Batch) -> bool:
        """Guards miss a branch that tracing never takes, as on `torch.compiler.is_compiling()`."""
        if traced.varying is None or not traced.is_past_those_compared(batch):
            return True
        agrees = self._exporter(batch).agrees_with(traced.varying)
        self._free_gpu_memory()
        if not agrees:
            self._may_vary = False
            return False
        self._attributes = Attributes(self._module)
        traced.note_compared(batch)
        return True

    def _free_gpu_memory(self) -> None:
        """PyTorch keeps what its own step used, which Frit's could then not have."""
        if gpus_of(self._module):
            torch.cuda.empty_cache()

    def _exporter(self, batch: Batch) -> StepExporter:
        with torch.inference_mode(False):
            tensors = batch.named_tensors(self._module)
        outputs = functools.partial(batch.outputs, self._module, self._loss, self._metrics)
        return StepExporter(self._module, self._state, outputs, tensors, self.purpose)

    def _varying_axes(self, batch: Batch) -> Axes | None:
        """Those that have had two sizes. A last batch is often short, so also each first axis."""
        traced = self._traced_shapes.setdefault(batch.kind, set())
        traced.add(tuple(x.shape for x in batch.tensors))
        if len(traced) == 1:
            return None
        return tuple(
            frozenset(
                axis
                for axis, sizes in enumerate(zip(*shapes, strict=True))
                if axis == 0 or len(set(sizes)) > 1
            )
            for shapes in zip(*traced, strict=True)
        )

"""A `torch.nn.Module` as `frit.Trainer` takes it: traced for each kind of batch that it meets."""

import functools
import inspect
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy
import torch
from torch.utils import _pytree as pytree

from frit import _arrays
from frit._native import Error
from frit._torch.attributes import Attributes
from frit._torch.module_state import Tensors, autocast_dtypes, copies_of, gpus_of, tensors_of
from frit._torch.module_step import Accept, StepExporter, T, VaryingTrace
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
                name = name if name.isidentifier() and name not in named else f"input_{len(named)}"
                named[name] = leaf.detach().clone()
        return named

    def loss(self, module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
        args, kwargs = self._with(list(tensors.values()))
        loss: Any = next(iter(pytree.tree_leaves(module(*args, **kwargs))), None)
        if not (torch.is_tensor(loss) and loss.is_floating_point() and loss.numel() == 1):
            found = f"{loss.dtype} {list(loss.shape)}" if torch.is_tensor(loss) else repr(loss)
            raise Error(f"the module's first output must be its loss: one float, not {found}")
        return loss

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


def _kind_of(leaf: Any) -> Hashable:
    if torch.is_tensor(leaf):
        return leaf.dim(), leaf.dtype
    if leaf is not None and not isinstance(leaf, int | float | str | numpy.generic | torch.dtype):
        raise TypeError(f"a batch holds tensors, numbers and strings, not {type(leaf).__name__}")
    # repr tells 1 from 1.0 and True, and 0.0 from -0.0.
    return repr(leaf)


class TrainedModule:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        tensors = tensors_of(module)
        for name, x in tensors.items():
            if torch.nn.parameter.is_lazy(x) or not (x.is_cpu or x.is_cuda):
                raise Error(f"'{name}' must have its values in host memory or on a CUDA GPU")
        with torch.inference_mode(False):
            # On the host, since a GPU has the step's own copy to hold.
            self.state = copies_of(tensors, dict.fromkeys(tensors, "cpu"))
        self.complex_weights = frozenset(name for name, x in tensors.items() if x.is_complex())
        self.transient_buffers = frozenset(self.state.keys() - module.state_dict().keys())
        self._attributes = Attributes(module)
        # For each kind of batch, the shapes that it has been traced at.
        self._traced_shapes: dict[Hashable, set[tuple[torch.Size, ...]]] = {}
        self._may_vary = True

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
        loss = functools.partial(batch.loss, self._module)
        return StepExporter(self._module, self.state, loss, tensors)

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

"""The calls in PyTorch's OpInfo database, and what eager gives for them."""

import dataclasses
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

# The database reseeds around random ops, which no tracer follows.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

OPS = {op.full_name: op for op in database.op_db}

Tensors = list[torch.Tensor]


@dataclasses.dataclass
class Result:
    values: Tensors | None
    # One for each tensor that requires a gradient.
    gradients: Tensors | None


def copy_of(x: torch.Tensor, values: torch.Tensor | None = None) -> torch.Tensor:
    """With the strides of x unless its elements overlap, and with memory of its own."""
    values = x.detach() if values is None else values
    if x.layout != torch.strided or x.is_meta:
        return values.clone()
    strides = torch.empty_like(x).stride() if 0 in x.stride() else x.stride()
    copy = torch.empty_strided(x.shape, strides, dtype=values.dtype)
    copy.untyped_storage().fill_(0)
    return copy.copy_(values).requires_grad_(x.requires_grad)


def as_pairs(x: Any) -> Any:
    return torch.view_as_real(x.resolve_conj()) if torch.is_tensor(x) and x.is_complex() else x


def _as_tensor(x: Any) -> torch.Tensor:
    # A model with no tensor inputs returns NumPy's arrays, whose bf16 PyTorch cannot read.
    if isinstance(x, numpy.ndarray) and x.dtype.name == "bfloat16":
        return torch.tensor(x.astype("float32")).bfloat16()
    return as_pairs(x if torch.is_tensor(x) else torch.tensor(x))


def tensors_in(tree: Any) -> Tensors:
    return [_as_tensor(x) for x in pytree.tree_leaves(tree) if x is not None]


def seed_for(x: torch.Tensor) -> torch.Tensor:
    """The gradient that a result is given. Every float dtype holds it exactly."""
    generator = torch.Generator().manual_seed(0)
    return ((torch.randint(-16, 16, x.shape, generator=generator) + 0.5) / 8).to(x.dtype)


def gradients_of(values: Tensors, tensors: Tensors) -> Tensors:
    values = [x for x in values if x.requires_grad]
    sources = [x for x in tensors if x.requires_grad]
    if not values or not sources:
        return [torch.zeros_like(x) for x in sources]
    seeds = list(map(seed_for, values))
    found = torch.autograd.grad(values, sources, seeds, materialize_grads=True)
    return [gradient.to_dense() for gradient in found]


class Sample:
    def __init__(self, op: str, label: str, function: Callable[..., Any], given: Any) -> None:
        self.op, self.label, self.function, self.given = op, label, function, given
        arguments = ((given.input, *given.args), given.kwargs)
        self._leaves, self._structure = pytree.tree_flatten(arguments)
        self.tensors = [copy_of(x) for x in self._leaves if torch.is_tensor(x)]

    def arguments(self, tensors: Tensors) -> tuple[tuple, dict]:
        rest = iter(tensors)
        leaves = [next(rest) if torch.is_tensor(x) else x for x in self._leaves]
        return pytree.tree_unflatten(leaves, self._structure)

    def __call__(self, tensors: Tensors) -> list[Any]:
        args, kwargs = self.arguments(tensors)
        return pytree.tree_leaves(self.function(*args, **kwargs))

    def __str__(self) -> str:
        def brief(x):
            return f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else x

        args, kwargs = pytree.tree_map(brief, self.arguments(self.tensors))
        return f"{self.op} {self.label} {args} {kwargs or ''}".replace("'", "")

    def eager(self, tensors: Tensors) -> Result | None:
        """None if eager raises."""
        tensors = list(map(copy_of, tensors))
        try:
            values = tensors_in(self(tensors))
            return Result(values, gradients_of(values, tensors))
        except Exception:
            return None

    def is_random(self) -> bool:
        before = torch.get_rng_state()
        self.eager(self.tensors)
        return not torch.equal(before, torch.get_rng_state())


def _transposed(x: torch.Tensor) -> torch.Tensor:
    """The same values, with the order of the axes in memory reversed."""
    if x.layout != torch.strided:
        return x
    axes = list(reversed(range(x.dim())))
    return x.detach().permute(axes).contiguous().permute(axes).requires_grad_(x.requires_grad)


def _function_of(op: Any, given: Any) -> Callable[..., Any]:
    """Singular vectors and eigenvectors have open signs, which the database knows how to drop."""
    if op.name not in ("svd", "linalg.svd", "linalg.eigh"):
        return op.op
    function, settled = op.op, given.output_process_fn_grad
    return lambda *args, **kwargs: settled(function(*args, **kwargs))


def samples_of(name: str, dtype: torch.dtype, gradients: bool) -> Iterator[Sample]:
    """Every second one is transposed in memory, if eager takes that."""
    op = OPS[name]
    if dtype not in op.supported_dtypes("cpu"):
        return
    gradients = gradients and dtype in op.supported_backward_dtypes("cpu") and op.supports_autograd
    torch.manual_seed(0)
    random.seed(0)
    for index, given in enumerate(list(op.sample_inputs_func(op, "cpu", dtype, gradients))):
        sample = Sample(name, f"{str(dtype)[6:]} #{index}", _function_of(op, given), given)
        if index % 2 and sample.eager(tensors := list(map(_transposed, sample.tensors))):
            sample.tensors = tensors
        yield sample


def error_samples_of(name: str) -> Iterator[Sample]:
    op = OPS[name]
    torch.manual_seed(0)
    errors = list(op.error_inputs_func(op, "cpu")) if op.error_inputs_func else []
    for index, error in enumerate(errors):
        sample = Sample(name, f"error #{index}", op.op, error.sample_input)
        sample.tensors = [x.detach() for x in sample.tensors]
        # Some are errors only while their tensors share memory.
        if sample.eager(sample.tensors) is None:
            yield sample


def _drawn(x: torch.Tensor, choices: list[float]) -> torch.Tensor:
    return torch.tensor(choices, dtype=x.dtype)[torch.randint(len(choices), x.shape)]


# The database's values are moderate and distinct. These are other values for its float tensors,
# which reach the kinks, poles and limits of range where a decomposition may part from a kernel.
EDGES = {
    "zeros": torch.zeros_like,
    "ties": lambda x: _drawn(x, [-1, 0, 0, 1]),
    "masked": lambda x: x + _drawn(x, [0, 0, -torch.inf]),
    "large": lambda x: x * 30,
    "huge": lambda x: x * (1e3 if x.dtype == torch.float16 else 1e25),
    "tiny": lambda x: x * (1e-3 if x.dtype == torch.float16 else 1e-25),
}


def at_edge(edge: str, tensors: Tensors) -> Tensors:
    torch.manual_seed(0)
    return [
        copy_of(x, EDGES[edge](x.detach()))
        if x.is_floating_point() and x.layout == torch.strided
        else x
        for x in tensors
    ]


def in_f64(tensors: Tensors) -> Tensors:
    return [copy_of(x, x.detach().double()) if x.is_floating_point() else x for x in tensors]

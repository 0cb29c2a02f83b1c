"""A contender's process. It prepares one case at a time, and times it."""

import functools
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from benchmarks.bench import serve
from benchmarks.ops.inputs import MAKERS, tensor
from benchmarks.results import FRIT
from benchmarks.worker import median_ms

FORWARD, TRAINER, COMPILE = "forward", "trainer", "compile"
SLICE_SECONDS = 0.01
Tensors = dict[str, Tensor]


class Case(torch.nn.Module):
    def __init__(self, text: str) -> None:
        super().__init__()
        names = [name for name in MAKERS if re.search(rf"(?<![.\w]){name}\b", text)]
        source = f"lambda {', '.join(names)}: {text}"
        self.names = names
        self.function = eval(source, {"torch": torch, "aten": torch.ops.aten})

    def forward(self, inputs: Tensors) -> list[Tensor]:
        return list(pytree.tree_leaves(self.function(**inputs)))


class Loss(torch.nn.Module):
    """Its weights are the case's floats, and its gradient for each output is that output's seed."""

    def __init__(self, case: Case, inputs: Tensors) -> None:
        super().__init__()
        self.case = case
        self.weights = torch.nn.ParameterDict(
            {f"w_{name}": x.detach().clone() for name, x in inputs.items() if x.requires_grad}
        )

    def forward(self, others: Tensors, seeds: list[Tensor]) -> Tensor:
        weights = {name.removeprefix("w_"): x for name, x in self.weights.items()}
        outputs = [y for y in self.case(others | weights) if y.is_floating_point()]
        terms = [(y * seed).sum().float() for y, seed in zip(outputs, seeds, strict=True)]
        return torch.stack(terms).sum()


def _written_out(case: Case, inputs: Tensors) -> list[Tensor]:
    """Views and transposed results are copied, since Frit's are dense tensors of their own."""
    addresses = {x.untyped_storage().data_ptr() for x in inputs.values()}
    return [
        y.clone(memory_format=torch.contiguous_format)
        if y.untyped_storage().data_ptr() in addresses
        else y.contiguous()
        for y in case(inputs)
    ]


def _gradients(forward: Callable[[Tensors], Any], inputs: Tensors, seeds: list[Tensor]) -> Any:
    outputs = [y for y in forward(inputs) if y.is_floating_point()]
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
    weights = [x for x in inputs.values() if x.requires_grad]
    found = torch.autograd.grad(
        [y for y, _ in pairs], weights, [seed for _, seed in pairs], materialize_grads=True
    )
    return [x.contiguous() for x in found]


def _difference(actual: list[Tensor], expected: list[Tensor]) -> float:
    """The largest share of a tensor's elements that are clearly off."""

    def share(a: Tensor, b: Tensor) -> float:
        if a.shape != b.shape:
            return 1.0
        rounding = 10 * torch.finfo(b.dtype).eps ** 0.6 if b.is_floating_point() else 0
        a, b = a.double(), b.double()
        scale = b.nan_to_num(0, 0, 0).abs().mean().item() if b.numel() else 0
        close = a.isclose(b, rounding, rounding * scale, equal_nan=True)
        return 1 - close.double().mean().nan_to_num(1).item()

    return max(map(share, actual, expected), default=0)


class Worker:
    def __init__(self, contender: str, threads: int) -> None:
        self.contender, self.threads = contender, threads
        self.run: Callable[[], Any] = lambda: None
        # Frit's process uses PyTorch only to check results, and its idle threads would spin.
        torch.set_num_threads(1 if contender == FRIT else threads)
        warnings.simplefilter("ignore")

    def prepare(self, text: str, dtype_name: str, route: str) -> dict[str, Any]:
        """Gives the `difference` from eager, or else the `failure`."""
        try:
            return {"difference": self._prepare(Case(text), getattr(torch, dtype_name), route)}
        except Exception as error:
            # Dynamo wraps what a backend raises.
            cause = getattr(error, "inner_exception", error)
            message = " ".join(str(cause).split())[:200] or repr(cause)
            return {"failure": message, "is_refusal": type(cause).__module__.startswith("frit")}

    def time(self) -> dict[str, float]:
        return {"ms": median_ms(self.run, SLICE_SECONDS)}

    def _prepare(self, case: Case, dtype: torch.dtype, route: str) -> float:
        inputs = {name: tensor(name, dtype).detach() for name in case.names}
        outputs = case(inputs)
        if dtype != torch.float32 and all(x.dtype != dtype for x in inputs.values()):
            raise TypeError("it has no input of this dtype")
        if not dtype.is_floating_point and any(y.is_floating_point() for y in outputs):
            raise TypeError("it computes in floats")
        seeds = [torch.randn_like(y).contiguous() for y in outputs if y.is_floating_point()]
        eager = functools.partial(_written_out, case)
        if route == FORWARD:
            self.run = functools.partial(eager, inputs)
        else:
            inputs = {name: x.requires_grad_(x.is_floating_point()) for name, x in inputs.items()}
            self.run = functools.partial(_gradients, eager, inputs, seeds)
        expected = self.run()
        if route != FORWARD and not any(gradient.any() for gradient in expected):
            raise TypeError("it has no gradient")
        if self.contender != FRIT:
            return 0
        return _difference(self._compile(case, inputs, seeds, route), expected)

    def _compile(self, case: Case, inputs: Tensors, seeds: list[Tensor], route: str) -> Any:
        """Sets `run` to Frit's, and gives its results."""
        import frit

        if route == FORWARD:
            program = torch.export.export(case, (inputs,))
            self.run = functools.partial(frit.compile(program, threads=self.threads), inputs)
            return self.run()
        if route == COMPILE:
            torch._dynamo.reset()
            options = {"strict": True, "threads": self.threads}
            compiled = torch.compile(case, backend="frit", options=options, dynamic=False)
            self.run = functools.partial(_gradients, compiled, inputs, seeds)
            return self.run()
        loss = Loss(case, inputs)
        others = {name: x for name, x in inputs.items() if not x.requires_grad}
        # With a rate of zero the weights stay, and the optimizer's work is timed all the same.
        trainer = frit.Trainer(
            torch.export.export(loss, (others, seeds)), optimizer="sgd", lr=0, threads=self.threads
        )
        self.run = functools.partial(trainer.step, others, seeds)
        self.run()
        return []


if __name__ == "__main__":
    serve(Worker(sys.argv[1], int(sys.argv[2])))

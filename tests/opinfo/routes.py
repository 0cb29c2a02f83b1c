"""The ways from PyTorch into Frit. Tracing is slow, so each makes one model of several samples."""

import functools
import itertools
import tempfile
from pathlib import Path

import frit
import torch
from frit._torch.backend import backend
from torch._dynamo.exc import BackendCompilerFailed

from tests.opinfo.samples import (
    Result,
    Sample,
    Tensors,
    as_pairs,
    copy_of,
    gradients_of,
    seed_for,
    tensors_in,
)

# The tensors of each sample.
Inputs = list[Tensors]


class Untraceable(Exception):
    """PyTorch failed before Frit was given anything."""


def _copies(inputs: Inputs) -> Inputs:
    return [list(map(copy_of, tensors)) for tensors in inputs]


def _detached(inputs: Inputs) -> Inputs:
    return [[copy_of(x).detach() for x in tensors] for tensors in inputs]


def _split(flat: Tensors, inputs: Inputs) -> Inputs:
    """Gives each sample as many as it has tensors that require a gradient."""
    rest = iter(flat)
    return [[next(rest) for x in tensors if x.requires_grad] for tensors in inputs]


class _Saved:
    def __init__(self, module: torch.nn.Module, *example) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._path = Path(self._folder.name, "model.pt2")
        try:
            self._program = torch.export.export(module, example)
            torch.export.save(self._program, self._path)
        except Exception as error:
            raise Untraceable from error


class _Calls(torch.nn.Module):
    def __init__(self, samples: list[Sample]) -> None:
        super().__init__()
        self.samples = samples

    def forward(self, inputs):
        return [sample(tensors) for sample, tensors in zip(self.samples, inputs, strict=True)]


class Export(_Saved):
    """`frit.compile` of a .pt2 file."""

    has_values, has_gradients, has_strides = True, False, False

    def __init__(self, samples: list[Sample]) -> None:
        super().__init__(_Calls(samples), _copies([sample.tensors for sample in samples]))

    @functools.cached_property
    def _model(self):
        return frit.compile(self._path, threads=1)

    def run(self, inputs: Inputs) -> list[Result]:
        return [Result(tensors_in(values), None) for values in self._model(_copies(inputs))]

    def run_without_frit(self, inputs: Inputs) -> list[Result]:
        outputs = self._program.module()(_copies(inputs))
        return [Result(tensors_in(values), None) for values in outputs]


class _Loss(torch.nn.Module):
    """Adds a weight of zeros to each tensor that requires a gradient."""

    def __init__(self, samples: list[Sample]) -> None:
        super().__init__()
        self.samples = samples
        tensors = itertools.chain(*(sample.tensors for sample in samples))
        zeros = (copy_of(x, torch.zeros_like(x)) for x in tensors if x.requires_grad)
        self.weights = torch.nn.ParameterList(zeros)

    def forward(self, inputs, seeds):
        weights, seeds = iter(self.weights), iter(seeds)
        terms = []
        for sample, tensors in zip(self.samples, inputs, strict=True):
            pairs = zip(tensors, sample.tensors, strict=True)
            values = sample([x + next(weights) if own.requires_grad else x for x, own in pairs])
            floats = [
                x for x in map(as_pairs, values) if torch.is_tensor(x) and x.is_floating_point()
            ]
            terms += [(x * next(seeds)).sum().float() for x in floats]
        # A trainer refuses a loss that is not finite. Overwritten by a zero, each term still gets
        # its gradient.
        terms = torch.stack([*terms, torch.zeros(())])
        return torch.zeros(1).scatter(0, torch.zeros_like(terms, dtype=torch.int64), terms).sum()


class Train(_Saved):
    """`frit.Trainer`. One step of SGD takes each weight from zero to minus its gradient."""

    has_values, has_gradients, has_strides = False, True, False

    def __init__(self, samples: list[Sample]) -> None:
        values = itertools.chain(*(sample.eager(sample.tensors).values for sample in samples))
        self._seeds = [seed_for(x) for x in values if x.is_floating_point()]
        super().__init__(_Loss(samples), _detached([x.tensors for x in samples]), self._seeds)

    def run(self, inputs: Inputs) -> list[Result]:
        trainer = frit.Trainer(self._path, optimizer="sgd", lr=1, weight_decay=0, threads=1)
        trainer.step(_detached(inputs), self._seeds)
        weights = trainer.state_dict()
        gradients = [-weights[f"weights.{index}"] for index in range(len(weights))]
        return [Result(None, own) for own in _split(gradients, inputs)]

    def run_without_frit(self, inputs: Inputs) -> list[Result]:
        module = self._program.module()
        loss = module(_detached(inputs), self._seeds)
        gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
        return [Result(None, own) for own in _split(list(gradients), inputs)]


class Compile:
    """Strict `torch.compile`."""

    has_values = has_gradients = has_strides = True

    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples
        torch._dynamo.reset()
        functions = [sample.function for sample in samples]

        def calls(arguments):
            return [functions[i](*args, **kwargs) for i, (args, kwargs) in enumerate(arguments)]

        options = {"strict": True, "threads": 1}
        compile_with = functools.partial(torch.compile, calls, fullgraph=True, dynamic=False)
        self._with_frit = compile_with(backend=backend, options=options)
        self._without_frit = compile_with(backend="aot_eager")

    def _run(self, compiled, inputs: Inputs) -> list[Result]:
        inputs = _copies(inputs)
        arguments = list(map(Sample.arguments, self._samples, inputs))
        outputs = list(map(tensors_in, compiled(arguments)))
        gradients = gradients_of(list(itertools.chain(*outputs)), list(itertools.chain(*inputs)))
        return list(map(Result, outputs, _split(gradients, inputs)))

    def run(self, inputs: Inputs) -> list[Result]:
        try:
            return self._run(self._with_frit, inputs)
        except BackendCompilerFailed as error:
            raise error.inner_exception from None
        except torch._dynamo.exc.TorchDynamoException as error:
            raise Untraceable from error

    def run_without_frit(self, inputs: Inputs) -> list[Result]:
        return self._run(self._without_frit, inputs)


ROUTES = {"export": Export, "train": Train, "compile": Compile}

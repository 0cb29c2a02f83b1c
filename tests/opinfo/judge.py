"""Decides what became of each sample on a route."""

import dataclasses
import enum
import itertools
import traceback
from collections.abc import Iterator

import frit
import torch

from tests.opinfo.exclusions import has_open_strides, is_excluded
from tests.opinfo.routes import Untraceable
from tests.opinfo.samples import EDGES, Result, Sample, Tensors, as_pairs, at_edge, in_f64

# Relative to an element, plus the mean size of its fellows.
TOLERANCES = {torch.float16: 2**-8, torch.bfloat16: 2**-5, torch.float32: 2e-5, torch.float64: 1e-9}
_SAMPLES_IN_A_MODEL = 16


class Outcome(enum.StrEnum):
    RIGHT = "right"
    # With `frit.Error`.
    REFUSED = "refused"
    # PyTorch cannot trace it, or its trace differs from eager with no part played by Frit.
    UNTRACED = "untraced"
    WRONG = "wrong"
    # With any other exception.
    RAISED = "raised"


@dataclasses.dataclass
class Verdict:
    sample: Sample
    outcome: Outcome
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.outcome in (Outcome.WRONG, Outcome.RAISED)

    def __str__(self) -> str:
        return f"{self.outcome}: {self.sample}: {' '.join(self.detail.split())}"


def _is_close(a: torch.Tensor, b: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
    return ((a - b).abs() <= bound) | (a == b) | (a.isnan() & b.isnan())


def _strides(x: torch.Tensor) -> list[int]:
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


class Expectation:
    """Eager's answer for one sample at one set of values."""

    def __init__(self, sample: Sample, edge: str, tensors: Tensors) -> None:
        self.edge = edge
        self.tensors = tensors
        self.result = sample.eager(self.tensors)
        self._exact = self.result and sample.eager(in_f64(self.tensors))
        self.has_values = not is_excluded(sample, edge, self.tensors) and not sample.is_random()
        self._has_strides = not has_open_strides(sample)
        dtypes = [x.dtype.to_real() for x in self.tensors]
        self._tolerance = max((TOLERANCES.get(dtype, 0) for dtype in dtypes), default=0)

    def _wrong_elements(self, actual, eager, exact) -> torch.Tensor:
        is_given = self.edge == "given"
        if not eager.is_floating_point():
            return (actual != eager) & (actual != exact) & (is_given or eager == exact)
        tolerance = max(self._tolerance, TOLERANCES[eager.dtype])
        limits = torch.finfo(eager.dtype)
        actual, eager, exact = actual.double(), eager.double(), exact.double()
        size = exact.nan_to_num(0, 0, 0).abs()
        floor = limits.smallest_normal if self.edge in ("huge", "tiny") else tolerance
        bound = tolerance * (size + size.mean()) + floor
        # At an edge, eager's own kernels overflow and differ from each other.
        is_settled = is_given or (eager.abs() < limits.max / 2) & _is_close(eager, exact, bound)
        # A sum that cancels may lose as many digits in Frit as it does in eager.
        bound += 4 * (eager - exact).nan_to_num(0, 0, 0).abs().max()
        return is_settled & ~_is_close(actual, eager, bound) & ~_is_close(actual, exact, bound)

    def _difference(self, actual: Tensors, eager: Tensors, exact: Tensors, strides: bool) -> str:
        if len(actual) != len(eager):
            return f"count is {len(actual)}, not {len(eager)}"
        for index, (ours, theirs) in enumerate(zip(actual, eager, strict=True)):
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                return (
                    f"{index} is {ours.dtype}{[*ours.shape]}, not {theirs.dtype}{[*theirs.shape]}"
                )
            ours, theirs = as_pairs(ours), as_pairs(theirs)
            if ours.numel() == 0:
                continue
            if strides and self._has_strides and _strides(ours) != _strides(theirs):
                return f"{index} has the strides {ours.stride()}, not {theirs.stride()}"
            if not self.has_values:
                continue
            ours, theirs = ours.detach().to_dense(), theirs.detach().to_dense()
            wrong = self._wrong_elements(ours, theirs, as_pairs(exact[index]).detach().to_dense())
            if wrong.any():
                at = tuple(wrong.nonzero()[0].tolist())
                return f"{index} is {ours[at].item():.6g}, not {theirs[at].item():.6g}, at {[*at]}"
        return ""

    def difference(self, actual: Result, strides: bool) -> str:
        eager, exact = self.result, self._exact or self.result
        if actual.values is not None and (
            found := self._difference(actual.values, eager.values, exact.values, strides)
        ):
            return f"{self.edge} values: result {found}"
        if actual.gradients is not None and (
            found := self._difference(actual.gradients, eager.gradients, exact.gradients, False)
        ):
            return f"{self.edge} values: gradient {found}"
        return ""


def _has_floats(sample: Sample) -> bool:
    return any(x.is_floating_point() for x in sample.tensors)


def _expectations(sample: Sample, edges: list[str]) -> list[Expectation]:
    """The database's own values stand in for those that are excluded, or that eager refuses."""
    given = Expectation(sample, "given", sample.tensors)

    def at(edge: str) -> Expectation:
        if edge == "given" or not _has_floats(sample):
            return given
        if is_excluded(sample, edge, tensors := at_edge(edge, sample.tensors)):
            return given
        expectation = Expectation(sample, edge, tensors)
        return expectation if expectation.result else given

    return list(map(at, edges))


def _differences(model, run, table: list[list[Expectation]]) -> list[list[str]]:
    """For each sample, at each set of values."""
    columns = []
    for column in zip(*table, strict=True):
        results = run([expectation.tensors for expectation in column])
        pairs = zip(column, results, strict=True)
        columns.append([wanted.difference(result, model.has_strides) for wanted, result in pairs])
    return [list(row) for row in zip(*columns, strict=True)]


def _differences_without_frit(model, table) -> list[list[str]] | None:
    try:
        return _differences(model, model.run_without_frit, table)
    except Exception:
        return None


def _judge_together(route, samples: list[Sample], table) -> list[Verdict]:
    model = None
    try:
        model = route(samples)
        ours = _differences(model, model.run, table)
    except Exception as error:
        if len(samples) > 1:
            return [
                _judge_together(route, [s], [t])[0] for s, t in zip(samples, table, strict=True)
            ]
        if isinstance(error, frit.Error):
            return [Verdict(samples[0], Outcome.REFUSED, str(error))]
        if isinstance(error, Untraceable):
            return [Verdict(samples[0], Outcome.UNTRACED, repr(error.__cause__)[:200])]
        if model and _differences_without_frit(model, table) is None:
            return [Verdict(samples[0], Outcome.UNTRACED, repr(error)[:200])]
        return [Verdict(samples[0], Outcome.RAISED, traceback.format_exc(-3))]
    theirs = any(map(any, ours)) and _differences_without_frit(model, table)
    verdicts = []
    for index, (sample, row) in enumerate(zip(samples, ours, strict=True)):
        own = [found for at, found in enumerate(row) if not theirs or found != theirs[index][at]]
        outcome = Outcome.WRONG if any(own) else Outcome.UNTRACED if any(row) else Outcome.RIGHT
        details = dict.fromkeys(filter(None, own if any(own) else row))
        verdicts.append(Verdict(sample, outcome, "; ".join(details)))
    return verdicts


def _suits(route, eager: Result | None) -> bool:
    return eager is not None and (route.has_values or any(x.requires_grad for x in eager.values))


def judge(route, samples: list[Sample]) -> Iterator[Verdict]:
    """Passes over those that eager refuses, or that give the route nothing to compare."""
    samples = [sample for sample in samples if _suits(route, sample.eager(sample.tensors))]
    for batch in itertools.batched(samples, _SAMPLES_IN_A_MODEL):
        edges = ["given", *(EDGES if any(map(_has_floats, batch)) else [])]
        yield from _judge_together(route, batch, [_expectations(x, edges) for x in batch])


def judge_error(route, sample: Sample) -> Verdict:
    """Eager raises for the sample, so refusing it is right."""
    try:
        model = route([sample])
        model.run([sample.tensors])
    except frit.Error as error:
        return Verdict(sample, Outcome.RIGHT, str(error))
    except Untraceable:
        return Verdict(sample, Outcome.UNTRACED)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        is_ours = frames[-1].filename.startswith(frit.__path__[0])
        return Verdict(sample, Outcome.RAISED if is_ours else Outcome.UNTRACED, repr(error))
    try:
        model.run_without_frit([sample.tensors])
    except Exception:
        return Verdict(sample, Outcome.WRONG, "eager raises, and Frit gives a value")
    return Verdict(sample, Outcome.UNTRACED, "PyTorch's own trace gives a value")

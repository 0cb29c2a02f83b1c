"""A seeded part of PyTorch's OpInfo database, and calls that it lacks, on each route into Frit."""

import random

import pytest

from tests.opinfo import calls, survey
from tests.opinfo.judge import Outcome, judge, judge_error
from tests.opinfo.routes import ROUTES
from tests.opinfo.samples import OPS

# Nine tenths of the samples that are right, so that refusing them cannot pass.
LEAST_RIGHT = {"export": 69, "train": 34, "compile": 95}


@pytest.mark.parametrize("route", ROUTES)
def test_a_part_of_the_database_is_right_or_refused(route):
    dice = random.Random(route)
    verdicts = []
    for op in dice.sample(sorted(OPS), 40):
        dtypes = ["float32", dice.choice(survey.DTYPES[1:]), "errors"]
        verdicts += survey.verdicts(route, op, dtypes, limit=2)
    print(survey.summary(route, (verdict.outcome for verdict in verdicts)))
    assert [str(verdict) for verdict in verdicts if verdict.is_fault] == []
    assert sum(verdict.outcome == Outcome.RIGHT for verdict in verdicts) >= LEAST_RIGHT[route]


@pytest.mark.parametrize("route", ROUTES)
def test_calls_at_poles_and_limits_are_right(route):
    others = [] if route == "compile" else calls.NOT_FOR_COMPILE
    samples = list(map(calls.sample_of, calls.VALUES + others))
    assert all(sample.eager(sample.tensors) for sample in samples)
    verdicts = judge(ROUTES[route], samples)
    assert [str(verdict) for verdict in verdicts if verdict.outcome != Outcome.RIGHT] == []


@pytest.mark.parametrize("call", calls.ERRORS)
def test_what_eager_refuses_is_refused(call):
    sample = calls.sample_of(call)
    assert sample.eager(sample.tensors) is None
    assert judge_error(ROUTES["export"], sample).outcome == Outcome.RIGHT


@pytest.mark.parametrize("route", ROUTES)
def test_a_wrong_answer_is_found(route):
    class Faulty(ROUTES[route]):
        def run(self, inputs):
            return super().run([[(x * 1.001).detach().requires_grad_() for x in inputs[0]]])

    (verdict,) = judge(Faulty, [calls.sample_of("x * y")])
    assert verdict.outcome == Outcome.WRONG

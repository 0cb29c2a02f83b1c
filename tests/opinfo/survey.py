"""Runs a part of PyTorch's OpInfo database through Frit, and prints each fault as it is found."""

import argparse
import collections
import logging
import random
import re
import sys
import warnings
from collections.abc import Iterable, Iterator

import torch

from tests.opinfo.judge import Outcome, Verdict, judge, judge_error
from tests.opinfo.routes import ROUTES
from tests.opinfo.samples import OPS, error_samples_of, samples_of

DTYPES = [
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int64",
    "int8",
    "uint8",
    "bool",
    "complex64",
]


def _some(items: list, limit: int | None, seed: str) -> list:
    return items if limit is None else random.Random(seed).sample(items, min(limit, len(items)))


def verdicts(route: str, op: str, dtypes: list[str], limit=None, seed=0) -> Iterator[Verdict]:
    """On at most `limit` samples of each dtype. "errors" stands for the op's error inputs."""
    way = ROUTES[route]
    taken = []
    for dtype in dtypes:
        if dtype == "errors":
            errors = [] if route == "train" else list(error_samples_of(op))
            yield from (judge_error(way, error) for error in _some(errors, limit, f"{seed}{op}"))
            continue
        samples = list(samples_of(op, getattr(torch, dtype), way.has_gradients))
        taken += _some(samples, limit, f"{seed}{route}{op}{dtype}")
    yield from judge(way, taken)


def summary(route: str, outcomes: Iterable[Outcome]) -> str:
    counts = collections.Counter(outcomes)
    return f"{route}: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", default=".*", help="a regular expression for their whole names")
    parser.add_argument("--start", default="", help="the op to resume at; they run in sorted order")
    parser.add_argument("--routes", default=",".join(ROUTES))
    parser.add_argument("--dtypes", default=",".join([*DTYPES, "errors"]))
    parser.add_argument("--limit", type=int, help="the most samples of each op and dtype")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples under a limit")
    parser.add_argument("--verbose", action="store_true", help="print every sample's outcome")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    outcomes = {route: [] for route in flags.routes.split(",")}
    for op in sorted(op for op in OPS if re.fullmatch(flags.ops, op) and op >= flags.start):
        for route, own in outcomes.items():
            for verdict in verdicts(route, op, flags.dtypes.split(","), flags.limit, flags.seed):
                own.append(verdict.outcome)
                if verdict.is_fault or flags.verbose:
                    print(route, verdict, flush=True)
    for route, own in outcomes.items():
        print(summary(route, own))
    return int(any(Outcome.WRONG in own or Outcome.RAISED in own for own in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())

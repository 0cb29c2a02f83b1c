"""Every op of PyTorch's OpInfo database, on each route into Frit. Each shard takes some ops."""

import os
from pathlib import Path

import pytest

from tests.opinfo import survey
from tests.opinfo.judge import Outcome
from tests.opinfo.routes import ROUTES
from tests.opinfo.samples import OPS

# Of a shard's ops, a little less than the share that has a right sample in the poorest shard. So
# refusing them cannot pass.
LEAST_SHARE_OF_OPS = {"export": 0.8, "train": 0.55, "compile": 0.8}


def ops_of_this_shard():
    if status := os.environ.get("TEST_SHARD_STATUS_FILE"):
        Path(status).touch()
    index, count = os.environ.get("TEST_SHARD_INDEX", 0), os.environ.get("TEST_TOTAL_SHARDS", 1)
    return sorted(OPS)[int(index) :: int(count)]


@pytest.mark.parametrize("route", ROUTES)
def test_every_sample_is_right_or_refused(route):
    verdicts, errors = [], []
    for op in ops_of_this_shard():
        errors += survey.verdicts(route, op, ["errors"])
        verdicts += survey.verdicts(route, op, ["float32"])
        verdicts += survey.verdicts(route, op, survey.DTYPES[1:], limit=4)
    print(survey.summary(route, (verdict.outcome for verdict in verdicts + errors)))
    faults = [str(verdict) for verdict in verdicts + errors if verdict.is_fault]
    assert not faults, "\n".join(faults)
    right = {verdict.sample.op for verdict in verdicts if verdict.outcome == Outcome.RIGHT}
    assert len(right) > LEAST_SHARE_OF_OPS[route] * len(ops_of_this_shard())

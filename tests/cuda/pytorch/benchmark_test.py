"""Runs the GPU benchmark's own code on small models."""

import argparse
import dataclasses
import os
from functools import partial

import pytest
import torch
from torch import nn

from benchmarks import report
from benchmarks.floor import Peaks
from benchmarks.gpu import contenders, main, workloads
from benchmarks.gpu.report import table_header, table_row
from benchmarks.results import FRIT, INDUCTOR
from benchmarks.streams.traffic import STREAMS, VOCABULARY
from benchmarks.training_models import Classifier
from benchmarks.workloads import Workload

# Inductor needs a real GPU.
CONTENDERS = [name for name in contenders.CONTENDERS if name != INDUCTOR]


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 2)

    def forward(self, ids, mask):
        return self.table(ids).tanh() * mask[..., None]


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.setenv("FRIT_CACHE_DIR", str(tmp_path))


def measure(kind, name, factory):
    arguments = argparse.Namespace(
        contenders=CONTENDERS,
        frit_options={},
        models=None,
        seconds=0,
        scratch=os.environ["FRIT_CACHE_DIR"],
    )
    with torch.enable_grad():
        return main.measure(
            Workload(name, kind, factory), "bf16", arguments, lambda: Peaks(1e12, 1e9), 1
        )


def linear(scale):
    return nn.Linear(8, 8), (torch.randn(scale, 8),)


def step(scale):
    return Classifier(nn.Linear(8, 4)), (torch.randn(scale, 8), torch.randint(4, (scale,)))


@pytest.mark.parametrize("kind", ["inference", "training", "streams"])
def test_each_contender_is_checked_and_timed(kind, monkeypatch):
    stream = dataclasses.replace(STREAMS["minilm-stream"], num_requests=5)
    monkeypatch.setitem(STREAMS, "streams", stream)
    monkeypatch.setattr(workloads.models, "build", lambda _stream: Words())
    factory = {
        "inference": linear,
        "training": step,
        "streams": partial(workloads.streamed, stream),
    }[kind]
    result = measure(kind, kind, factory)
    assert report.problems_list([result]) == ""
    assert [len(each.slice_medians_ms) for each in result.measurements.values()] == [3, 3, 3]
    assert (result.measurements[FRIT].gpu_bytes or 0) > 0 or kind != "training"
    assert table_row(result, CONTENDERS).count("|") == table_header(CONTENDERS).count("|") / 2
    assert f"| {kind} bf16 | 1 |" in report.means_table([result])


def test_a_wrong_result_is_reported(monkeypatch):
    monkeypatch.setattr(
        contenders, "inference", lambda name, job: job.model if name != FRIT else torch.tanh
    )
    assert report.problems_list([measure("inference", "linear", linear)]).startswith(
        "- Frit on linear bf16: wrong"
    )

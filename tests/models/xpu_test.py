"""Whole models on the XPU's simulator."""

import json
import re

import pytest
import torch

from tests import harness
from tests.models import architectures_test as architectures


@pytest.fixture(scope="module", params=["resnet", "mobilenet", "bert"])
def model(request, tmp_path_factory):
    torch.manual_seed(0)
    module, example = getattr(architectures, request.param)()
    return harness.export(architectures.randomized(module), example, tmp_path_factory.mktemp("xpu"))


def output(*arguments):
    done = harness.frit(*arguments, "--target=xpu")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_every_weight_is_fused_and_linking_changes_no_bit(model, is_decomposed):
    model = model.decomposed() if is_decomposed else model
    layers = [m for m in model.module.modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv2d)]
    assert len(re.findall('api="xpu_(fc|conv2d)"', output("opt", model.path))) == len(layers)
    linked = model.run("--target=xpu")
    unlinked = model.run("--target=xpu", "--disable_passes=link_xpu_op_max_pass")
    torch.testing.assert_close(linked, unlinked, rtol=0, atol=0)
    for name, expected in model.expected().items():
        assert 0 < (linked[name] - expected).abs().max() < 1e-2 * expected.abs().max()


def test_check_lists_each_fused_op_worst_first(model):
    report = output("check", model.path, "--arch=int8")
    errors = [
        float(error) for error in re.findall(r"(\S+) +(?:%\S+|the result) of \w+_xpu at", report)
    ]
    assert len(errors) == len(re.findall('api="xpu_(fc|conv2d)"', output("opt", model.path)))
    assert errors == sorted(errors, reverse=True) and 1e-3 < errors[0] < 0.2


def test_bench_counts_the_scans_that_linking_saves(model):
    def counters(*flags):
        return json.loads(output("bench", model.path, "--json", "--seconds=0", *flags))["counters"]

    linked, unlinked = counters(), counters("--disable_passes=link_xpu_op_max_pass")
    assert (
        unlinked["scans_saved"] == 0 < linked["scans_saved"] == unlinked["scans"] - linked["scans"]
    )
    assert linked["scanned_bytes"] < unlinked["scanned_bytes"]


def test_a_failure_on_the_host_reaches_the_caller(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.Linear(3, 2))
    model = harness.export(layers, (torch.tensor([1]),), tmp_path)
    assert "out of range" in harness.refusal(
        model.path, "--target=xpu", inputs={"input": torch.tensor([4])}
    )

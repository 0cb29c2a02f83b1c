"""Holds every dependency of the product to docs/architecture.md, public targets included."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.layers.rules import Target, violations

LAYERS = os.environ["FRIT_LAYERS"].split()
LINES = Path("tests/layers/dependencies.jsonl").read_text().splitlines()
TARGETS = [Target(**json.loads(line)) for line in LINES]
# Each folder in backends/ is a backend, unless it is one of these.
SHARED = {"gemm", "testing"}
FOLDERS = {found[1] for t in TARGETS if (found := re.match(r"//backends/(\w+)", t.label))}
HOSTS = dict.fromkeys(FOLDERS - SHARED) | {"xpu": "cpu"}


def test_no_dependency_runs_up_or_reaches_a_backend():
    assert list(violations(TARGETS, LAYERS, HOSTS)) == []


def test_the_list_has_every_layer_and_backend():
    assert {re.match(r"//(\w*)", target.label)[1] for target in TARGETS} >= set(LAYERS)
    assert set(HOSTS) >= {"cpu", "interpreter", "xpu"}
    by_label = {target.label: target for target in TARGETS}
    assert "//passes:passes" in by_label["//compiler:compiler"].uses
    assert "//ir/process:process" in by_label["//compiler:compiler"].uses


def test_only_released_labels_forward():
    forwarding = {target.label for target in TARGETS if "released_label" in target.tags}
    assert forwarding - {"//backends/cuda:runtime"} == {"//backends/cpu:runtime"}


@pytest.mark.parametrize(
    ("label", "used", "cause"),
    [
        ("//ir/core:planted", "//passes:pass", "in a higher layer"),
        ("//backends/cpu:planted", "//compiler:compiler", "in a higher layer"),
        ("//tools:planted", "//tests:targets", "in a higher layer"),
        ("//backends/xpu:planted", "//backends/cpu:runtime", "forwards to a higher layer"),
        ("//compiler:planted", "//backends/cpu:cpu", "belongs to the cpu backend"),
        ("//training:planted", "//backends/interpreter:interpreter", "the interpreter backend"),
        ("//backends/gemm:planted", "//backends/xpu:xpu", "belongs to the xpu backend"),
        ("//backends/cuda:planted", "//backends/cpu:cpu", "belongs to the cpu backend"),
        ("//backends/xpu:planted", "//backends/cpu/packed:packed", "belongs to the cpu backend"),
    ],
)
def test_a_planted_dependency_is_found(label, used, cause):
    (found,) = violations([*TARGETS, Target(label, (used,))], LAYERS, HOSTS)
    assert label in found
    assert cause in found


def test_the_docs_give_the_same_order():
    table = Path("docs/architecture.md").read_text().split("## Folders")[1].split("##")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert [name for name in re.findall(r"`(\w+)/`", cells) if name in LAYERS] == LAYERS

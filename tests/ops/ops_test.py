"""Holds every composite to PyTorch eager.

A case is a Python expression over the tensors of inputs.py. Export is slow, so a whole family of
cases is one model.
"""

import ast
import functools
import math
import os
import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree

from benchmarks.ops import cases as sweep
from tests import harness
from tests.ops import elementwise_cases, long_tail_cases, network_cases, ops_page, structure_cases
from tests.ops.inputs import INPUTS

FAMILIES = {
    name.lower(): cases
    for module in (elementwise_cases, structure_cases, network_cases, long_tail_cases)
    for name, cases in vars(module).items()
    if name.isupper() and not name.startswith("_")
} | {"random": [case for case, _, _ in network_cases.RANDOM]}

DETERMINISTIC = [family for family in FAMILIES if family != "random"]
DECOMPOSED = [family for family in DETERMINISTIC if family != "as_exported"]

# PyTorch's scalar and vector kernels give these ops' zeros different signs.
UNSIGNED_ZEROS = re.compile("maximum|minimum|fmax|fmin|gelu|softshrink|grid_sampler_2d_backward")

# Export emits none of these on real tensors, so frontend/ops/ops_test.cc runs them.
NEVER_EXPORTED = {
    f"aten.{name}.default" for name in ("__is__", "__isnot__", "_conj", "combinations")
}

NAMESPACE = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional, "inf": math.inf}

# Relative to each element, and to the largest finite one or 1, whichever is less.
TOLERANCES = {
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
    torch.float32: 1e-5,
    torch.float64: 1e-12,
}


@functools.cache
def exported(family: str) -> harness.Exported:
    cases = FAMILIES[family]
    words = set(re.findall(r"\w+", " ".join(cases)))
    inputs = {name: tensor for name, tensor in INPUTS.items() if name in words}
    folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))
    return harness.export(
        lambda tensors: [eval(case, NAMESPACE | tensors) for case in cases], (inputs,), folder
    )


@functools.cache
def decomposed(family: str) -> harness.Exported:
    return exported(family).decomposed()


def results(model: harness.Exported, target: str) -> list[torch.Tensor]:
    outputs = model.run(f"--target={target}")
    return [outputs[name] for name in model.program.graph_signature.user_outputs]


def mismatch(case: str, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    tolerance = TOLERANCES.get(expected.dtype, 0)
    scale = min(1, max(expected.double().nan_to_num(0, 0, 0).abs().flatten().tolist(), default=0))
    try:
        torch.testing.assert_close(
            actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )
    except AssertionError as error:
        return " ".join(str(error).split())
    if expected.is_floating_point() and not UNSIGNED_ZEROS.search(case):
        zeros = (actual == 0) & (expected == 0)
        if not torch.equal(actual[zeros].signbit(), expected[zeros].signbit()):
            return "a zero has the wrong sign"
    return None


@pytest.mark.parametrize(
    ("family", "form"),
    [
        *((family, "exported") for family in DETERMINISTIC),
        *((family, "decomposed") for family in DECOMPOSED),
    ],
)
def test_matches_eager(family, form):
    model = exported(family)
    reference = model.module
    if form == "decomposed":
        model = decomposed(family)
        # PyTorch's decompositions treat some special values differently from its kernels.
        reference = model.program.module()
    expected = [
        (case, tensor)
        for case, result in zip(FAMILIES[family], reference(*model.example), strict=True)
        for tensor in pytree.tree_leaves(result)
    ]
    failures = [
        f"{case} on {target}: {problem}"
        for target in harness.TARGETS
        for (case, tensor), actual in zip(expected, results(model, target), strict=True)
        if (problem := mismatch(case, actual, tensor))
    ]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("target", harness.TARGETS)
def test_draws_have_their_distribution(target):
    draws = results(exported("random"), target)
    for (case, mean, variance), draw in zip(network_cases.RANDOM, draws, strict=True):
        assert draw.double().mean() == pytest.approx(mean, abs=4 * (variance / 6000) ** 0.5), case
        assert draw.double().var() == pytest.approx(variance, rel=0.1), case


def test_bags_out_of_order_are_an_error(tmp_path):
    model = harness.export(
        lambda x: torch.ops.aten._embedding_bag(torch.ones(4, 2), torch.arange(4), x)[0],
        (torch.tensor([0, 3, 1]),),
        tmp_path,
    )
    assert "the offsets must not decrease" in harness.refusal(model.path, inputs=model.inputs())


@functools.cache
def composites() -> dict[str, list[str]]:
    """The parameters of each aten op, as `frit ops` prints them."""
    listed = re.findall(r"^(aten\.\S+)\((.*)\)$", harness.frit("ops").stdout, re.MULTILINE)
    assert listed
    # The overloads that ATen lacks serve aliases, which have cases under their own names.
    return {name: parameters.split(", ") for name, parameters in listed if aten_overload(name)}


def aten_overload(name: str):
    _, symbol, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, symbol), overload, None)


def test_schemas_are_atens():
    problems = []
    for name, parameters in composites().items():
        # The alias special_round gives this one another parameter.
        if name == "aten.round.default":
            continue
        ours = [parameter.split(" ")[1].partition("=") for parameter in parameters]
        ours = [(key, text) for key, _, text in ours if key not in ("stream", "found")]
        atens = aten_overload(name)._schema.arguments
        if [key for key, _ in ours] != [argument.name for argument in atens]:
            problems.append(f"{name} takes {[argument.name for argument in atens]}")
            continue
        for (key, text), argument in zip(ours, atens, strict=True):
            # Dtypes and memory formats are numbers in ATen's schemas.
            if not argument.has_default_value() or key in ("dtype", "memory_format"):
                continue
            wanted = argument.default_value
            value = ast.literal_eval(text) if text else "no default"
            if isinstance(value, list) and len(value) == 1:
                value *= len(wanted)
            # It prints six digits of a float.
            if value != (float(f"{wanted:g}") if isinstance(wanted, float) else wanted):
                problems.append(f"{name}: {key} defaults to {wanted}, not {value}")
    assert not problems, "\n".join(problems)


def test_every_composite_has_a_case():
    graphs = [exported(family).program.graph for family in FAMILIES]
    graphs += [decomposed(family).program.graph for family in DECOMPOSED]
    used = {str(node.target) for graph in graphs for node in graph.nodes}
    unused = sorted(set(composites()) - used - NEVER_EXPORTED)
    assert not unused, "\n".join(unused)


def core_ops() -> list[str]:
    names = torch._C._dispatch_get_all_op_names()
    symbols = {name[6:].split(".")[0] for name in names if name.startswith("aten::")}
    packets = (getattr(torch.ops.aten, symbol) for symbol in symbols)
    overloads = (getattr(packet, name) for packet in packets for name in packet.overloads())
    return sorted(str(op) for op in overloads if torch.Tag.core in op.tags)


def test_the_page_of_ops_is_current_and_covers_core_aten():
    page = Path("docs/aten-ops.md").read_text()
    assert page == ops_page.page(harness.frit("ops").stdout), "run tests/ops/ops_page.py"
    listed = set(ops_page.IMPORTED) | set(ops_page.REFUSED)
    assert set(core_ops()) - set(composites()) == listed
    assert len(ops_page.REFUSED) <= 15


def test_the_benchmark_times_every_op():
    supported = {name.split(".")[1] for name in [*composites(), *ops_page.IMPORTED]}
    timed = set(re.findall(r"aten\.(\w+)", str(sweep.FAMILIES)))
    assert sorted(supported - timed) == sorted(sweep.NOT_TIMED)


def test_the_core_ops_that_only_the_importer_knows(tmp_path):
    def function(x):
        ranges = torch.empty_like(x)
        torch.atan2(x, x + 1, out=ranges)
        aten, sizes = torch.ops.aten, torch.ops.aten.sym_size(x, 0) + torch.ops.aten.sym_numel(x)
        layout = (
            aten.sym_stride(x.t(), 1) + aten.sym_storage_offset(x[1]) + aten.sym_is_contiguous(x)
        )
        return ranges * sizes + layout, x * x[0, 0].item()

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    model = harness.export(function, (torch.randn(3, 4),), tmp_path, dynamic_shapes=shapes)
    model.check(arguments=(torch.randn(5, 4),))

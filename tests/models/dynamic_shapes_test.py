import dataclasses
import json
import re
import zipfile

import pytest
import torch
from torch.export import Dim

from tests import harness


def imported_once(model, *example):
    """The program for one call, as text. Another call must pass the guards that it has."""
    flags = ["--passes=EmptyPass", "--target=interpreter"]
    if example:
        inputs = harness.save_tensors(model.inputs(example), model.path.with_name("first.st"))
        flags.append(f"--inputs={inputs}")
    result = harness.frit("opt", model.path, *flags)
    assert result.returncode == 0, result.stderr
    model.path.with_suffix(".frit").write_text(result.stdout)
    return dataclasses.replace(model, path=model.path.with_suffix(".frit"))


def check_at(model, *shapes):
    for shape in shapes:
        model.check(arguments=(torch.randn(shape),), targets=["interpreter"])


def sizes_as_numbers(x):
    n = x.shape[0]
    rows = torch.arange(3 * n)[-n:, None] * n**-0.5
    padded = torch.nn.functional.pad(x.flatten(), (0, -n % 3))
    return x + rows, padded, x.new_ones((n + 1) // 2, torch.sym_max(n, 4)), n * 2


def test_sizes_are_bound_from_the_inputs(tmp_path):
    shapes = ({0: Dim.DYNAMIC},)
    model = harness.export(sizes_as_numbers, (torch.randn(8, 3),), tmp_path, dynamic_shapes=shapes)
    for form in (model, model.decomposed()):
        for rows in (8, 13):
            form.check(arguments=(torch.randn(rows, 3),))
    outputs = model.run("--target=interpreter", inputs={"x": torch.randn(5, 3)})
    assert outputs[model.program.graph_signature.user_outputs[-1]].item() == 10
    assert "f32[8,3]" in harness.frit("run", model.path, "--target=interpreter").stdout


def sizes_as_floats(x):
    rows, columns = x.shape
    doubled = torch.nn.functional.interpolate(x[None], scale_factor=2.0)
    ramp = torch.arange(torch.sym_int(columns / 4)) * (rows * columns) ** -0.5
    return (
        doubled,
        ramp,
        torch.full((torch.sym_int(rows * 1.5),), columns / rows),
        (x > 1 / rows).sum(),
    )


def writes_through_views(x):
    y = x.sin()
    y[:, 1:].mul_(2)
    y.reshape(-1)[::2] += 1
    # A reshape that views for one row and copies for more, of a tensor that nothing writes.
    return y.t().contiguous().relu_(), x.cos().t().reshape(-1), y.as_strided((2,), (2,), 1) * 1


@pytest.mark.parametrize("function", [sizes_as_floats, writes_through_views])
def test_one_import_serves_other_sizes(function, tmp_path):
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    model = harness.export(function, (torch.randn(6, 9),), tmp_path, dynamic_shapes=shapes)
    once = imported_once(model, torch.randn(8, 8))
    assert "f32[x_0,x_1]" in once.path.read_text()
    check_at(once, (5, 14), (13, 9))


def test_whether_a_reshape_copies_is_guarded_only_if_it_is_written(tmp_path):
    def reads(x):
        return x.sin().t().reshape(-1)

    def writes(x):
        y = x.sin()
        y.t().reshape(-1).add_(1)
        return y

    options = {"dynamic_shapes": ({0: Dim.DYNAMIC},)}
    model = harness.export(reads, (torch.randn(4, 3),), tmp_path, **options)
    check_at(imported_once(model, torch.randn(1, 3)), (5, 3))
    model = harness.export(writes, (torch.randn(4, 3),), tmp_path, **options)
    once = imported_once(model)
    check_at(once, (5, 3))
    assert "fails the guard" in harness.refusal(once.path, inputs={"x": torch.randn(1, 3)})
    check_at(model, (1, 3))


def test_a_dynamic_size_may_be_one(tmp_path):
    layer = torch.nn.Linear(3, 2)
    model = harness.export(layer, (torch.randn(4, 3),), tmp_path, dynamic_shapes=({0: Dim.AUTO},))
    model.check(arguments=(torch.randn(1, 3),))


class Related(torch.nn.Module):
    def forward(self, odd, x, y):
        return odd[1:].view(-1, 2).sum(1) + x + y


def test_derived_sizes_and_ranges(tmp_path):
    n = Dim("n", min=3, max=9)
    example = torch.randn(9), torch.randn(4), torch.randn(4)
    shapes = {0: 2 * n + 1}, {0: n}, {0: n}
    model = harness.export(Related(), example, tmp_path, dynamic_shapes=shapes)
    model.check(arguments=(torch.randn(13), torch.randn(6), torch.randn(6)))
    for sizes, cause in [
        ((12, 6, 6), "axis 0 of input 'odd' is 12, but must be 13"),
        ((13, 6, 5), "axis 0 of input 'y' is 5, but must equal axis 0 of input 'x', which is 6"),
        ((21, 10, 10), "exported for at most"),
        ((5, 2, 2), "exported for at least"),
    ]:
        inputs = model.inputs(tuple(map(torch.randn, sizes)))
        assert cause in harness.refusal(model.path, inputs=inputs)
    text = imported_once(model).path.read_text()
    assert "symbol x_0 in [3, 9] hint 4" in text and "%odd: f32[2*x_0 + 1]" in text


def test_a_size_that_appears_only_derived(tmp_path):
    shapes = ({0: 4 * Dim("n")},)
    model = harness.export(
        lambda x: x.view(-1, 4), (torch.randn(8),), tmp_path, dynamic_shapes=shapes
    )
    model.check(arguments=(torch.randn(20),))
    assert "is 21" in harness.refusal(model.path, inputs={"x": torch.randn(21)})


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_taken_while_exporting_is_guarded(strict, tmp_path):
    def forward(x):
        return x["rows"][0] * (2 if x["rows"][0].shape[0] % 3 == 0 else 5)

    shapes = ({"rows": [{0: Dim.AUTO}]},)
    example = ({"rows": [torch.randn(6)]},)
    model = harness.export(forward, example, tmp_path, dynamic_shapes=shapes, strict=strict)
    model.check(arguments=({"rows": [torch.randn(9)]},))
    message = harness.refusal(model.path, inputs={"x_rows_0": torch.randn(7)})
    assert "% 3" in message
    assert "axis 0 of input 'x_rows_0' is 7" in message
    once = imported_once(model)
    once.check(arguments=({"rows": [torch.randn(12)]},), targets=["interpreter"])
    message = harness.refusal(once.path, inputs={"x_rows_0": torch.randn(7)})
    assert re.search("x_rows_0_0 is 7, which fails .* the export's condition .*% 3", message)


def test_a_guard_that_cannot_be_checked_allows_only_the_example(tmp_path):
    example = (torch.randn(6),)
    model = harness.export(lambda x: x * 2, example, tmp_path, dynamic_shapes=({0: Dim.AUTO},))
    with zipfile.ZipFile(model.path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(model.path, "w") as archive:
        for name, data in entries.items():
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data) | {"guards_code": ["L['x'].stride()[0] < 7"]})
            archive.writestr(name, data)
    model.check()
    assert "cannot be checked" in harness.refusal(model.path, inputs={"x": torch.randn(7)})


def test_a_dynamic_int_input(tmp_path):
    class Repeat(torch.nn.Module):
        def forward(self, x, times):
            return x.repeat(times)

    x = torch.randn(3)
    model = harness.export(Repeat(), (x, 4), tmp_path, dynamic_shapes=(None, Dim.DYNAMIC))
    outputs = model.run("--target=interpreter", inputs={"x": x, "times": torch.tensor(6)})
    assert torch.equal(outputs["repeat"], x.repeat(6))
    inputs = harness.save_tensors({"x": x}, tmp_path / "x.safetensors")
    result = harness.frit("run", model.path, "--target=interpreter", f"--inputs={inputs}")
    assert "'times' is fixed at 4" in result.stderr
    once = imported_once(model)
    outputs = once.run("--target=interpreter", inputs={"x": x, "times": torch.tensor(7)})
    assert torch.equal(outputs["repeat"], x.repeat(7))

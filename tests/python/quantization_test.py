"""Quantising on request, and PyTorch models that are quantised already."""

import frit
import pytest
import safetensors.torch
import torch
from torch import nn
from torchao import quantization as ao
from torchao.quantization.granularity import PerGroup

from tests import harness


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(1500, 200)
        self.up, self.down = nn.Linear(200, 1024), nn.Linear(1024, 250)

    def forward(self, ids):
        return self.down(self.up(self.table(ids)).relu())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.ReLU())
        self.body = nn.Sequential(
            nn.Conv2d(24, 24, 3, 1, 1, groups=24), nn.ReLU6(), nn.Conv2d(24, 24, 1)
        )
        self.head = nn.Conv2d(24, 8, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.body(x))


def distance(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


def saved_size(model, folder):
    model.save(folder / "model.fritx")
    return (folder / "model.fritx").stat().st_size


def words():
    model, ids = Words().eval(), torch.randint(1500, (9,))
    return (
        model,
        ids,
        torch.export.export(model, (ids,), dynamic_shapes=({0: torch.export.Dim("n", min=1)},)),
    )


@pytest.mark.parametrize(
    ("width", "bound", "bytes_each"), [("int8", 0.015, 1.3), ("int4", 0.2, 0.8)]
)
def test_weights_are_narrow_in_the_file_and_results_are_close(width, bound, bytes_each, tmp_path):
    model, ids, program = words()
    fast = frit.compile(program, quantize=width)
    for rows in (1, 9):
        assert bound / 5 < distance(fast(ids[:rows]), model(ids[:rows])) < bound
    assert saved_size(fast, tmp_path) < bytes_each * sum(x.numel() for x in model.parameters())
    assert torch.equal(frit.load(tmp_path / "model.fritx")(ids), fast(ids))
    assert (
        distance(frit.compile(program, quantize=width, target="interpreter")(ids), model(ids))
        < bound
    )


def test_skipped_layers_stay_exact():
    model, ids, program = words()
    harness.assert_close(
        frit.compile(program, quantize="int4", quantize_skip=["table", "up.weight", "d*"])(ids),
        model(ids).detach(),
    )
    with pytest.raises(frit.Error, match="'dow' matches no weight"):
        frit.compile(program, quantize="int4", quantize_skip=["dow"])(ids)


def test_numbers_that_are_not_finite_are_not_hidden():
    model, x = nn.Linear(64, 16).eval(), torch.randn(3, 64)
    x[1, 5] = torch.inf
    result = frit.compile(torch.export.export(model, (x,)), quantize="int8")(x)
    assert result.isfinite().any(1).tolist() == [True, False, True]
    model.weight.data[3, 3] = torch.nan
    with pytest.raises(frit.Error, match="weight is not finite"):
        frit.compile(torch.export.export(model, (x,)), quantize="int8")


def test_check_lists_each_layers_error_worst_first(tmp_path):
    model, ids, _ = words()
    path = harness.export(model, (ids,), tmp_path).path
    done = harness.frit("check", path, "--quantize=int4")
    assert done.returncode == 0, done.stderr
    lines = done.stdout.split("Error of the whole")[0].splitlines()[1:]
    errors = [float(line.split()[0]) for line in lines]
    assert errors == sorted(errors, reverse=True) and errors[-1] > 0.01
    assert all(any(f"{name}.weight" in line for line in lines) for name in ("table", "up", "down"))


def test_convolutions_need_a_calibration(tmp_path):
    model, examples = Block().eval(), torch.randn(16, 3, 20, 20)
    x = examples[:2]
    program = torch.export.export(model, (x,))
    with pytest.warns(Warning, match="only with a calibration"):
        harness.assert_close(frit.compile(program, quantize="int8")(x), model(x).detach())
    fast = frit.compile(program, quantize="int8", calibration={"x": examples})
    assert 1e-3 < distance(fast(x), model(x)) < 0.03
    with pytest.raises(frit.Error, match="no input 'y'"):
        frit.compile(program, quantize="int8", calibration={"y": examples})

    torch.export.save(program, path := tmp_path / "model.pt2")
    safetensors.torch.save_file({"x": examples}, file := tmp_path / "examples.safetensors")
    flags = ("--quantize=int8", f"--calibration={file}")
    text = harness.frit("opt", path, *flags).stdout
    assert text.count('api="integer_layer"') == 4 and text.count("result_dtype=u8") == 3
    done = harness.frit("check", path, *flags)
    assert done.returncode == 0 and "head.weight" in done.stdout, done.stderr


def test_the_last_examples_count_even_if_they_fill_no_batch():
    model, x = harness.Function(nn.Conv2d(3, 8, 3)), torch.randn(2, 3, 8, 8)
    examples = torch.cat([x / 100, x[:1] * 1.5])
    fast = frit.compile(
        torch.export.export(model, (x,)), quantize="int8", calibration={"x": examples}
    )
    assert distance(fast(x), model(x)) < 0.03


def test_masks_and_tables_of_sines_stay_exact():
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            angles = torch.outer(torch.arange(512.0), 1e4 ** -torch.linspace(0, 1, 64))
            self.register_buffer("cos", angles.cos())
            self.register_buffer("causal", torch.full((64, 64), -torch.inf).triu(1))
            self.register_buffer("sparse", (torch.rand(64, 64) < 0.3) * -1e9)

        def forward(self, i):
            return (self.cos[i] + self.causal[i] + self.sparse[i]).softmax(-1)

    model, i = Tables(), torch.arange(30, 40)
    harness.assert_close(
        frit.compile(torch.export.export(model, (i,)), quantize="int4")(i), model(i)
    )


def test_a_weight_that_is_passed_over_is_named():
    class Left(nn.Linear):
        def forward(self, x):
            return self.weight @ x

    x = torch.randn(64, 3)
    with pytest.warns(Warning, match="'weight' is not quantised"):
        frit.compile(torch.export.export(Left(64, 64), (x,)), quantize="int8")


def test_plain_int8_weights_stay_narrow(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(-128, 128, (512, 512), dtype=torch.int8))
            self.register_buffer("scales", torch.rand(512, 1))

        def forward(self, x):
            return nn.functional.linear(x, self.codes.float() * self.scales)

    model, x = Scaled(), torch.randn(3, 512)
    fast = frit.compile(harness.export(model, (x,), tmp_path).path)
    harness.assert_close(fast(x), model(x))
    assert saved_size(fast, tmp_path) < 1.2 * 512 * 512


@pytest.mark.parametrize(
    ("config", "bytes_each"),
    [
        (ao.Int8WeightOnlyConfig(), 1.2),
        (ao.Int8WeightOnlyConfig(granularity=PerGroup(32)), 1.3),
        (ao.Int8DynamicActivationInt8WeightConfig(), 1.2),
        (ao.IntxWeightOnlyConfig(torch.int4, PerGroup(32)), 0.8),
        (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)), 0.8),
    ],
)
def test_torchao(config, bytes_each, tmp_path):
    model, x = nn.Sequential(nn.Linear(512, 512)).eval(), torch.randn(5, 512)
    ao.quantize_(model, config)
    program = torch.export.export(model, (x,))
    fast = frit.compile(program)
    assert distance(fast(x), model(x)) < 1e-3
    assert saved_size(fast, tmp_path) < bytes_each * 512 * 512
    assert "0.weight" in program.state_dict


def test_the_sums_of_a_weights_columns_need_no_second_copy(tmp_path):
    weight = torch.randint(-128, 128, (512, 512), dtype=torch.int8)
    model = harness.Function(lambda x: torch._int_mm(x, weight.t()) - weight.t().sum(0))
    x = torch.randint(-128, 128, (5, 512), dtype=torch.int8)
    fast = frit.compile(torch.export.export(model, (x,)))
    assert torch.equal(fast(x), model(x))
    assert saved_size(fast, tmp_path) < 1.2 * 512 * 512


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_weights_stay_halves(dtype, tmp_path):
    model = nn.Linear(512, 500).to(dtype).eval()
    for rows in (1, 40):
        x = torch.randn(rows, 512, dtype=dtype)
        fast = frit.compile(torch.export.export(model, (x,)))
        harness.assert_close(fast(x), model(x).detach())
        assert saved_size(fast, tmp_path) < 2.2 * 512 * 512

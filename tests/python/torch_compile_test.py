"""torch.compile(backend="frit"), against eager."""

import copy
import os
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import frit
import pytest
import torch
from frit import _native
from torch import nn
from torch.nn import functional as F


def compiled(model, dynamic=None, **options):
    options = {"strict": True} | options
    return torch.compile(model, backend="frit", dynamic=dynamic, fullgraph=True, options=options)


def close(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, **options)


def check_gradients(function, *inputs, **options):
    inputs = [x.requires_grad_() for x in inputs]
    actual, expected = compiled(function, **options)(*inputs), function(*inputs)
    close(actual, expected, check_stride=True)
    seed = torch.randn_like(expected)
    close(torch.autograd.grad(actual, inputs, seed), torch.autograd.grad(expected, inputs, seed))


def test_gradients_with_rules_of_their_own():
    x = torch.rand(5, 9) + 0.5
    x[0, 0] = x[1, 3] = x[2, 2] = x[2, 6] = x[3, 8] = 0
    check_gradients(lambda x: x.cumprod(1), x)
    points = torch.randn(7, 3) + 100
    check_gradients(torch.cdist, points, torch.cat([points[:2], torch.randn(4, 3) + 100]))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("mode", "size"), [("bilinear", (13, 20)), ("bicubic", (4, 11))])
def test_a_resizes_gradient_is_summed_axis_by_axis(mode, size, dynamic):
    def resize(x):
        return torch.nn.functional.interpolate(x, size, mode=mode)

    check_gradients(resize, torch.randn(2, 3, 7, 9), dynamic=dynamic)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_a_multilabel_margin_ignores_the_labels_after_minus_one(reduction):
    labels = torch.tensor([[3, 1, -1, 2], [-1, 0, 0, 0], [2, 2, 0, 1]])

    def loss(x):
        return torch.nn.functional.multilabel_margin_loss(x, labels, reduction=reduction)

    check_gradients(loss, torch.randn(3, 4))
    with torch.no_grad():
        x = torch.randn(3, 4)
        close(compiled(loss)(x), loss(x))
        x[0, 2:] = -torch.inf
        close(compiled(loss)(x), loss(x))


@pytest.fixture
def compilations(monkeypatch):
    """Gives how many programs Frit has compiled for each region so far."""
    runners, new_region = [], _native.new_region

    def noting(*arguments):
        region, runner = new_region(*arguments)
        runners.append(runner)
        return region, runner

    monkeypatch.setattr(_native, "new_region", noting)
    return lambda: [_native.compilations(runner) for runner in runners]


def test_training_follows_eager_with_its_buffers(compilations):
    eager = nn.Sequential(
        *(
            nn.Conv2d(3, 6, 3, bias=False),
            nn.BatchNorm2d(6),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        ),
        *(nn.GroupNorm(2, 6), nn.Flatten(), nn.LayerNorm(54), nn.Linear(54, 5)),
    )
    model = copy.deepcopy(eager)
    batches = [(torch.randn(size, 3, 8, 8), torch.randint(5, (size,))) for size in (4, 4, 6, 3, 7)]
    for module, run in [(eager, eager), (model, compiled(model))]:
        optimizer = torch.optim.SGD(module.parameters(), lr=0.05, momentum=0.9)
        for x, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(run(x), labels).backward()
            optimizer.step()
    close(model.state_dict(), eager.state_dict())
    # Dynamo makes a static graph and then a dynamic one, each with a forward and a backward pass.
    assert compilations() == [1] * 4


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True}, {"attn_mask": torch.arange(30).view(5, 6) > 8}, {"scale": 0.3}],
)
def test_attention_with_shared_heads(options):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, enable_gqa=True, **options)

    check_gradients(
        attend, torch.randn(2, 5, 4, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8)
    )


def test_sizes_may_change_and_take_part_in_arithmetic(compilations):
    def function(x):
        pairs = x[: x.size(0) // 2 * 2].reshape(-1, 2, x.size(1)).sum(1)
        return pairs.softmax(0) / pairs.size(0) ** 0.5, pairs.numel() + 1

    run = compiled(function, dynamic=True)
    for shape in [(6, 3), (9, 4), (6, 3), (20, 2)]:
        x = torch.randn(shape, requires_grad=True)
        (actual, count), (expected, wanted) = run(x), function(x)
        close(actual, expected)
        close(*(torch.autograd.grad(y.square().sum(), x) for y in (actual, expected)))
        assert count == wanted
    assert compilations() == [1, 1]


@pytest.mark.parametrize("freeze", [False, True])
def test_one_program_serves_every_batch_and_length(freeze, compilations):
    # Not in eval mode, whose fast path PyTorch 2.9 cannot trace.
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, F.silu, batch_first=True)
    run = compiled(layer, dynamic=True, freeze=freeze)
    with torch.no_grad():
        for batch, length in [(3, 5), (2, 9), (7, 7), (4, 33)]:
            x = torch.randn(batch, length, 16)
            close(run(x), layer(x), check_stride=True)
    assert compilations() == [1]


def test_ints_and_the_floats_made_from_them_are_not_compiled_in(compilations):
    def function(x, count):
        scale = (count + x.size(1)) ** -0.5
        return x.t()[:count].cumsum(0) * scale + count, x.sum(0).size(0) > count + 1

    run = compiled(function, dynamic=True)
    for shape, count in [((3, 8), 4), ((5, 6), 5), ((2, 11), 2)]:
        x = torch.randn(shape[::-1]).t()
        close(run(x, count), function(x, count))
    assert compilations() == [1]


def test_sizes_that_are_worked_out_from_one_another():
    def function(x):
        return x * ((x.size(1) // 2) * (x.size(0) // 2))

    x = torch.randn(5, 8)
    close(compiled(function, dynamic=True)(x), function(x))


def test_an_int_that_is_too_large_for_a_size():
    run, x = compiled(lambda x, n: x + n, dynamic=True), torch.arange(3)
    for number in (5, 2**60, -7, 2**60 + 1):
        assert torch.equal(run(x, number), x + number)


def test_exact_shapes_on_request(compilations):
    run = compiled(lambda x: x.softmax(0), dynamic=False)
    for size in (3, 4, 5, 3):
        x = torch.randn(size)
        close(run(x), x.softmax(0))
    assert compilations() == [1] * 3


def test_an_output_that_varies_makes_the_next_graph_dynamic(compilations):
    first, second = compiled(lambda x: x.sin(), dynamic=True), compiled(lambda x: x.cos())
    for size in (3, 4, 5):
        x = torch.randn(size)
        close(second(first(x)), x.sin().cos())
    assert compilations() == [1, 1]


def test_inputs_in_any_layout_give_outputs_in_eagers():
    whole = torch.randn(4, 5, 6, 7)
    last = whole.contiguous(memory_format=torch.channels_last)
    for x in [last, whole.transpose(0, 3), whole[1:, :, ::2], whole[:1].expand(3, -1, -1, -1)]:
        check_gradients(lambda x: x.sin() * 2, x.detach(), dynamic=False)


def test_mutated_inputs_and_aliases_behave_as_in_eager():
    def function(x, y):
        x[1:].mul_(y[0])
        y.t()[0] += x.sum()
        doubled = x * 2
        return x.view(-1), doubled, doubled[0]

    ours = torch.randn(3, 2), torch.randn(2, 2)
    theirs = copy.deepcopy(ours)
    actual, expected = compiled(function)(*ours), function(*theirs)
    for results in (actual, expected):
        results[0].add_(1)
        results[2].zero_()
    close((actual, ours), (expected, theirs))


def test_strides_that_count_in_storage():
    check_gradients(lambda x: x.t().exp()[1:].as_strided((2, 2), (1, 3), 2) + 1, torch.randn(3, 4))


def test_dropout_follows_torchs_seed_and_keeps_its_mask_for_backward():
    run, x = compiled(lambda x: F.dropout(x, 0.5)), torch.ones(1000, requires_grad=True)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws += [run(x), run(x)]
    assert torch.equal(draws[0], draws[2]) and torch.equal(draws[1], draws[3])
    assert not torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[4])
    assert torch.equal(torch.autograd.grad(draws[0].sum(), x)[0], draws[0])


def test_an_unsupported_op_runs_in_pytorch_and_the_rest_does_not():
    def function(x):
        return torch.special.airy_ai(torch.special.airy_ai(x.sin() + 2).cos().add(2)) * 3

    x = torch.randn(5)
    with pytest.raises(Exception, match="aten.special_airy_ai.default at .*torch_compile_test.py"):
        compiled(function)(x)
    run = compiled(function, strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        close(run(x), function(x))
    (warning,) = [w for w in caught if w.category is frit.FallbackWarning]
    assert "aten.special_airy_ai.default" in str(warning.message)
    with torch.profiler.profile() as profile:
        run(x)
    ops = {event.name for event in profile.events()}
    assert "aten::special_airy_ai" in ops and not ops & {"aten::sin", "aten::cos", "aten::mul"}


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_shapes_that_depend_on_data_and_complex_numbers_are_compiled(compilations):
    def function(x):
        return (x[x > 0] * 2).sum() + torch.fft.rfft(x + 1).abs().sum()

    run = compiled(function)
    for x in torch.randn(3, 16):
        close(run(x), function(x))
    assert set(compilations()) == {1}
    close(run(-x.abs()), function(-x.abs()))


@pytest.mark.parametrize("freeze", [False, True])
def test_inference_sees_weights_that_change(freeze):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    run, x = compiled(model, freeze=freeze), torch.randn(1, 3, 5, 5)
    with torch.no_grad():
        for _ in range(2):
            close(run(x), model(x))
            model[0].weight.mul_(2)


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="unknown option 'strikt'"):
        compiled(lambda x: x + 1, strikt=True)(torch.ones(1))


def test_two_ranks_train_as_one_process_does(tmp_path):
    script = [Path(__file__).with_name("data_parallel.py"), tmp_path]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for launcher in ([], [*torchrun, f"--master-port={port}"]):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([sys.executable, *launcher, *script], env=environment, check=True)
    for rank in (0, 1):
        close(torch.load(tmp_path / f"{rank}.pt"), torch.load(tmp_path / "alone.pt"))


def test_a_number_is_shifted_by_a_tensor():
    counts = torch.arange(5)
    close(compiled(lambda n: (1 << n) + (64 >> n))(counts), (1 << counts) + (64 >> counts))

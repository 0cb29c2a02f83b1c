"""What a compiled program takes for granted about PyTorch's state and its inputs, against eager."""

import collections
import ctypes
import importlib.metadata

import frit
import frit._torch
import numpy as np
import pytest
import torch
from frit import _native
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a, b=None):
        return self.function(a) if b is None else self.function(a, b)


def exported(model, *example):
    module = model if isinstance(model, nn.Module) else Function(model)
    return frit.compile(torch.export.export(module, example))


def compiled(model, *_example, dynamic=False, **options):
    options = {"strict": True} | options
    return torch.compile(model, backend="frit", dynamic=dynamic, fullgraph=True, options=options)


def same(actual, expected, **options):
    torch.testing.assert_close(actual, expected, **{"rtol": 1e-5, "atol": 1e-6} | options)


both_ways = pytest.mark.parametrize("compile", [exported, compiled])


def fused_step(weight):
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=1, fused=True)
    return optimizer.step


def through(view):
    return lambda: view.__setitem__((-1, -3), view[-1, -3] + 1)


def by_address(weight):
    address = weight.data_ptr()
    return lambda: ctypes.memmove(address, address + 4, weight.nbytes - 4)


# Each is set up before the model is compiled, and gives what writes the weight.
WRITERS = {
    "fused optimizer": fused_step,
    "data": lambda w: lambda: w.data[-1, -3].add_(1),
    "data, kept": lambda w: through(w.data),
    "data, replaced": lambda w: lambda: setattr(w, "data", w.data + 1),
    "data, transposed": lambda w: lambda: setattr(w, "data", w.data.t()),
    "numpy": lambda w: lambda: through(w.detach().numpy())(),
    "numpy, kept": lambda w: through(w.detach().numpy()),
    "dlpack, kept": lambda w: through(np.from_dlpack(w.detach())),
    "storage": lambda w: (
        lambda: w.untyped_storage().__setitem__(w.nbytes - 10, int(torch.randint(256, ())))
    ),
    "address, kept": by_address,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_frozen_weight_follows_every_writer(writer):
    layer, x = nn.Linear(64, 64), torch.randn(2, 64)
    write = WRITERS[writer](layer.weight)
    # Two graphs watch one weight, and the first to see a write must not hide it from the second.
    runs = [compiled(layer, freeze=True), compiled(lambda x: layer(x) + 0, freeze=True)]
    with torch.no_grad():
        for _ in range(3):
            for run in runs * 2:
                same(run(x), F.linear(x, layer.weight, layer.bias), atol=1e-4)
            write()


def test_frozen_weights_are_neither_read_nor_compiled_again(monkeypatch):
    with torch.inference_mode():
        layer, x = nn.Linear(64, 64), torch.randn(2, 64)
        run = compiled(layer, freeze=True)
        run(x), run(x)
        with monkeypatch.context() as patch:
            patch.delattr(_native, "new_region")
            # This might have been a write.
            layer.weight.data_ptr()
            run(x)
            patch.delattr(_native, "checksums")
            same(run(x), layer(x))
        layer.weight[3, 5] = 9
        same(run(x), layer(x))


def writes_its_first(a, b):
    a.add_(10)
    return b * 2


@both_ways
def test_inputs_that_share_memory_are_right_or_refused(compile):
    run = compile(writes_its_first, torch.zeros(4), torch.zeros(4))
    run(torch.zeros(4), torch.zeros(4))
    x = torch.zeros(8)
    with pytest.raises(frit.Error, match="changes 'a' in place, which shares memory with 'b'"):
        run(x[:4], torch.from_numpy(x.numpy())[3:7])
    assert not x.any()
    for cut in (lambda x: (x[:4], x[4:]), lambda x: (x[::2], x[1::2])):
        ours, theirs = torch.zeros(8), torch.zeros(8)
        same((run(*cut(ours)), ours), (writes_its_first(*cut(theirs)), theirs))


def test_inputs_that_were_traced_sharing_memory():
    run = compiled(writes_its_first)
    cuts = [
        lambda x: (x[:4], x[2:6]),
        lambda x: (x[1:5], x[2:6]),
        lambda x: (x[:4], x[2:6] + 1),
        lambda x: (x[:4], (x + 1)[2:6]),
        lambda x: (x[:4],) * 2,
    ]
    for cut in cuts:
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        same((run(*cut(ours)), ours), (writes_its_first(*cut(theirs)), theirs))


@pytest.mark.parametrize("write", [torch.Tensor.zero_, lambda x: x.__setitem__(x > 0, 5)])
def test_a_write_to_an_expanded_tensor(write, monkeypatch):
    monkeypatch.setattr(frit._warnings, "_fallen_back", set())

    def function(x):
        y = x + 1
        write(y.expand(2, 3))
        return y

    x = torch.ones(3)
    with pytest.raises(Exception, match="writes to an expanded tensor"):
        compiled(function)(x)
    with pytest.warns(frit.FallbackWarning, match="writes to an expanded tensor"):
        same(compiled(function, strict=False)(x), function(x))


def test_arrays_that_share_memory():
    def function(a, b):
        a[0] += 1
        return a, b * 2

    run, x = exported(function, torch.zeros(4), torch.zeros(4)), np.zeros(8, np.float32)
    for inputs in [(x[:4], x[:4]), (x[3::-1], x[:4]), (torch.zeros(1).expand(4), torch.ones(4))]:
        with pytest.raises(frit.Error, match="changes 'a' in place, wh.* memory with"):
            run(*inputs)
    run(x[:3:-1], x[:4])
    assert x.tolist() == [0] * 7 + [1]
    reads = exported(lambda a, b: (a, a + b), torch.zeros(4), torch.zeros(4))
    assert reads(x[4:], x[4:])[1].tolist() == [0, 0, 0, 2]


def scatters(t):
    t.as_strided((2,), (2,)).add_(100)
    return t + 0


STRIDED = {
    "absolute": lambda t: t.as_strided((2,), (1,), 1) * 2,
    "relative": lambda t: t[1:].as_strided((2,), (2,)) * 2,
    "beyond": lambda t: t.as_strided((5,), (1,)) * 2,
    "returned": lambda t: t.as_strided((2,), (1,), 1),
    "pieces": lambda t: t.split(2)[1],
    "written": scatters,
    "made inside": lambda t: torch.ones(6).as_strided((4,), (1,)) + t,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", STRIDED)
def test_torch_compile_follows_an_inputs_storage_offset(name, dynamic):
    run = compiled(STRIDED[name], dynamic=dynamic)
    for start in (0, 4, 2):
        ours, theirs = torch.arange(12.0), torch.arange(12.0)
        same(
            (run(ours[start : start + 4]), ours), (STRIDED[name](theirs[start : start + 4]), theirs)
        )


def test_gradients_follow_an_inputs_storage_offset():
    def function(t):
        return t.as_strided((2,), (1,), 2).square().sum()

    run = compiled(function)
    for start in (0, 2, 1):
        x = torch.arange(8.0)[start : start + 4].requires_grad_()
        same(*(torch.autograd.grad(each(x), x) for each in (run, function)))


def test_an_exported_program_refuses_a_layout_that_would_change_its_result():
    def writes_a_reshape(t):
        t.reshape(-1).add_(1)
        return t * 1

    square = torch.arange(16.0).view(4, 4)
    with pytest.raises(frit.Error, match="'a' must have the storage offset 0"):
        exported(STRIDED["absolute"], torch.ones(4))(square[1])
    same(exported(STRIDED["relative"], torch.ones(4))(square[1]), STRIDED["relative"](square[1]))
    for function in (writes_a_reshape, lambda t: (t * 2).as_strided((2,), (1,))):
        with pytest.raises(frit.Error, match=r"'a' must have the strides \(4, 1\)"):
            exported(function, square.clone())(square.t())
    same(exported(lambda t: t.reshape(-1) * 2, square)(square.t()), square.t().reshape(-1) * 2)


def writes(reach, write=lambda h: h.add_(1)):
    def function(x):
        write(reach(x))
        return x * 1

    return function


def writes_a_broadcast_sum(x):
    h = x + torch.zeros(2, 1, 1)
    h.reshape(-1).add_(1)
    return h


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (writes(lambda x: x.reshape(-1).float()), torch.float32),
        (writes(lambda x: F.dropout(x.flatten(), training=False)), torch.float32),
        (writes(lambda x: x.reshape(-1), lambda h: h.__ior__(1)), torch.int64),
        (writes(lambda x: x.reshape(-1), lambda h: torch.add(h, 1, out=h)), torch.float32),
        (writes_a_broadcast_sum, torch.float32),
    ],
)
def test_a_write_that_reaches_back_for_only_some_strides_is_refused(function, dtype):
    with pytest.raises(frit.Error, match="must have the strides"):
        exported(function, torch.zeros(3, 4, dtype=dtype))(torch.zeros(4, 3, dtype=dtype).t())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).flatten().relu_(),
        lambda x: F.linear(x, torch.eye(4)).reshape(2, 6).relu_().reshape(3, 4) + x,
        writes(lambda x: x.reshape(-1).double()),
    ],
)
def test_any_strides_do_if_nothing_reads_what_a_write_may_miss(function):
    x = torch.randn(4, 3).t()
    same(exported(function, torch.zeros(3, 4))(x), function(x))


def test_numbers_that_are_equal_but_not_the_same():
    counts = torch.ones(1, dtype=torch.int8)
    run = compiled(lambda x, s: (x * s, 1 / (x * s)))
    for number in (0.0, -0.0, 1, 1.0, True):
        same(run(counts, number), (counts * number, 1 / (counts * number)))
    for traced, given in [(0.0, -0.0), (1, 1.0), (1, True), (1.0, 1)]:
        with pytest.raises(frit.Error, match=f"'b' must be {traced}"):
            exported(torch.mul, counts, traced)(counts, given)
    assert exported(torch.mul, torch.ones(1), 2.0)(torch.ones(1), 2) == 2


@both_ways
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_default_dtype(compile, dtype):
    def makes_floats(n):
        made = torch.ones(2), torch.full((2,), 0.1), torch.arange(0, 1, 0.3), torch.eye(2)
        more = torch.linspace(0, 1, 4), torch.scalar_tensor(0.1), torch.where(n > 9, 0.1, 0.2)
        promoted = n / 3, n * 0.1, 0.1**n, n.sqrt(), n.clamp(max=7.1), n.logsumexp(0), n // 0.7
        unchanged = (
            n + 1,
            n.float() * 0.1,
            n.sum(),
            n.clone().fill_(2.5),
            torch.rand(2).dtype == dtype,
        )
        return n > 16777216.5, *made, *more, *promoted, *unchanged

    def compares(n):
        return n > 16777216.5, n == 16777216.0, torch.isclose(n, n - 1, rtol=0)

    torch.set_default_dtype(dtype)
    n = torch.tensor([16777217, 5])
    for function in (makes_floats, compares):
        rtol = 2 * torch.finfo(dtype).eps
        same(compile(function, n)(n), function(n), rtol=rtol, atol=0)


def test_a_file_shows_its_default_dtype(tmp_path):
    torch.set_default_dtype(torch.float64)
    n = torch.tensor([16777217])
    program = torch.export.export(Function(lambda n: (n > 16777216.5, torch.ones(1))), (n,))
    torch.export.save(program, tmp_path / "m.pt2")
    torch.set_default_dtype(torch.float32)
    same(frit.compile(tmp_path / "m.pt2")(n), (torch.tensor([True]), torch.ones(1).double()))


def test_a_model_exported_inside_autocast():
    convolution, linear = nn.Conv1d(2, 4, 3), nn.Linear(4, 4)

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(convolution, nn.LayerNorm(4), linear)

        def forward(self, x):
            y = self.layers(x)
            mixed = F.scaled_dot_product_attention(y, y.float(), y)
            return y, mixed, F.mse_loss(y, mixed), y.prod(), torch.cat([y, y.float()])

    x = torch.randn(3, 2, 6)
    with torch.autocast("cpu"):
        program, expected = torch.export.export(Mixed(), (x,)), Mixed()(x)
    same(frit.compile(program)(x), expected, rtol=0.05, atol=0.03)


def test_torch_compile_follows_autocast_and_grad_mode():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    run = compiled(layer, freeze=True)
    for has_autocast in (False, True, False):
        for has_grad in (False, True):
            with torch.autocast("cpu", enabled=has_autocast), torch.set_grad_enabled(has_grad):
                actual = run(x)
                same(actual, layer(x), rtol=0.02, atol=0.01)
                assert actual.requires_grad == has_grad


def test_results_have_eagers_strides():
    def function(x, image):
        other = x.contiguous() + 1
        pairs = [op(x, other) for op in (torch.copysign, torch.floor_divide, torch.xlogy)]
        return (
            *pairs,
            torch.xlogy(x[:, None], other),
            torch.div(x, other, rounding_mode="floor"),
            F.binary_cross_entropy(x, other / 2, reduction="none"),
            F.batch_norm(image[0], None, None, training=True),
            F.interpolate(image[0], scale_factor=2),
            F.channel_shuffle(image, 2),
            F.logsigmoid(x),
            *(image.roll(1, 2), image.roll(1), x.roll(1, 0)),
            image.mean((2, 3), keepdim=True),
            image[:1] * 2,
            torch.slice_scatter(x[::2], other[:1], end=1),
        )

    inputs = torch.rand(4, 3).t(), torch.rand(2, 3, 5, 4).permute(0, 3, 1, 2)
    for index, pair in enumerate(zip(compiled(function)(*inputs), function(*inputs), strict=True)):
        same(*pair, atol=1e-5)
        wide = [[n for n, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in pair]
        assert wide[0] == wide[1], index


def test_tuples_with_fields_are_returned():
    Pair = collections.namedtuple("Pair", "low high")
    x = torch.randn(5)
    top = exported(lambda x: x.topk(3), x)(x)
    same((top.values, top.indices), tuple(x.topk(3)))
    pair = exported(lambda x: {"pair": Pair(x.min(0), x.max())}, x)(x)["pair"]
    same((pair.low.indices, pair.high), (x.argmin(), x.max()))


def test_dropout_under_checkpoint_keeps_its_mask():
    def function(x):
        return checkpoint(lambda x: F.dropout(x, 0.5).square(), x, use_reentrant=False)

    x = torch.ones(100, requires_grad=True)
    y = compiled(function)(x)
    same(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    assert 20 < y.count_nonzero() < 80


def test_versions_of_pytorch():
    (major, oldest), (_, newest) = frit._torch.OLDEST, frit._torch.NEWEST
    wanted = f'torch>={major}.{oldest},<{major}.{newest + 1}; extra == "torch"'
    assert wanted in importlib.metadata.requires("frit")
    with pytest.raises(
        frit.UnsupportedError, match="supports PyTorch 2.9 to 2.16, and this is 2.8"
    ):
        frit._torch.check_version("2.8.0+cpu")
    with pytest.warns(UserWarning, match="not been tested"):
        frit._torch.check_version("3.0.0a0")

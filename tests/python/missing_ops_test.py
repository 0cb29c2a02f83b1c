"""Ops that Frit lacks: those that PyTorch can decompose, and a user's own."""

import concurrent.futures

import frit
import pytest
import torch
from frit import _native
from torch.export import Dim

aten = torch.ops.aten


@torch.library.custom_op("tests::spread", mutates_args=())
def spread(
    xs: list[torch.Tensor], bias: torch.Tensor | None, times: int, top: float, mode: str
) -> tuple[torch.Tensor, torch.Tensor]:
    if xs[0].isnan().any():
        raise ValueError("a NaN")
    assert (bias, top, mode) == (None, torch.inf, "plain")
    return (xs[0] + xs[1]).repeat(times, 1).t(), xs[0].argmax()


@spread.register_fake
def _(xs, _bias, times, _top, _mode):
    return xs[0].new_empty(xs[0].size(1), xs[0].size(0) * times), xs[0].new_empty(
        (), dtype=torch.int64
    )


@torch.library.custom_op("tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function):
    return torch.export.export(
        Function(function), (torch.randn(4, 3),), dynamic_shapes=({0: Dim.AUTO},)
    )


def uses_an_own_op(x):
    y, position = spread([x.exp(), x], None, x.size(0), torch.inf, "plain")
    return y.relu() + position


@pytest.fixture
def model():
    with pytest.warns(UserWarning, match="tests.spread.default runs as a call back"):
        return frit.compile(exported(uses_an_own_op), call_back=True)


def test_an_own_op_is_called_back_from_any_thread(model):
    xs = [torch.randn(rows, 3) for rows in (4, 2, 9, 4)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(model, xs)), list(map(uses_an_own_op, xs)))
    assert model.compilations == 1


def test_its_exception_fails_only_that_call(model):
    with pytest.raises(frit.Error, match=r"(?s)tests.spread.default: .*ValueError: a NaN"):
        model(torch.full((4, 3), torch.nan))
    torch.testing.assert_close(model(x := torch.randn(4, 3)), uses_an_own_op(x))


def test_it_cannot_be_saved(model, tmp_path):
    with pytest.raises(frit.Error, match="cannot hold a call back"):
        model.save(tmp_path / "model.fritx")
    assert not list(tmp_path.iterdir())


def test_it_is_refused_unless_asked_for():
    with pytest.raises(frit.UnsupportedError, match=r"tests.spread.default at missing_ops_test"):
        frit.compile(exported(uses_an_own_op))


def test_one_that_changes_a_tensor_is_refused():
    with pytest.raises(frit.UnsupportedError, match="changes or views"):
        frit.compile(exported(lambda x: (bump(y := x + 1), y)[1]), call_back=True)


def test_pytorchs_table_decomposes_what_frit_lacks():
    def function(x):
        y, buffer = aten.log_sigmoid_forward(aten.hardswish_backward(x, x * 4))
        return aten.log_sigmoid_backward(x, y, buffer), aten._softmax_backward_data(
            x, y, 0, x.dtype
        )

    assert not _native.has_op("aten.hardswish_backward.default")
    program = exported(function)
    text = str(program.graph)
    model = frit.compile(program)
    for rows in (4, 9):
        torch.testing.assert_close(model(x := torch.randn(rows, 3)), function(x))
    assert str(program.graph) == text


def test_one_error_has_every_place():
    class Airy(torch.nn.Module):
        def forward(self, x):
            y = torch.special.airy_ai(x)
            y = torch.special.airy_ai(y)
            y = torch.special.airy_ai(y)
            y = torch.special.airy_ai(y)
            return torch.linalg.ldl_factor_ex(y)[0]

    with pytest.raises(
        frit.UnsupportedError, match=r"(?s)ldl_factor.*airy_ai.default at (\S+:\d+(, )?){4}"
    ):
        frit.compile(torch.export.export(Airy(), (torch.randn(3, 3),)))


def test_an_op_that_gives_views_without_saying_so_is_not_decomposed():
    def function(x):
        flat = x.flatten().clone()
        torch._utils._unflatten_dense_tensors(flat, [x[0], x[1:]])[0].zero_()
        return flat

    with pytest.raises(frit.UnsupportedError, match="unflatten_dense_tensors"):
        frit.compile(torch.export.export(Function(function), (torch.randn(4, 3),)))

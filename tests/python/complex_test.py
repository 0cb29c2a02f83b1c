"""Complex inputs, outputs, weights and views. tests/opinfo has each op."""

import frit
import numpy as np
import pytest
import torch
from torch.export import Dim


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, z):
        return self.function(z)


def writes_through_views(z):
    z = z.clone()
    row, conjugate = z[1], z.conj()
    resolved = conjugate.resolve_conj()
    z.real[0] = 1
    row *= 2j
    z.imag.mul_(3)
    torch.view_as_real(z)[2, :, 1] += z.mT[0].real.sum()
    return z, row + 0, conjugate * 1, resolved


def rotated(z):
    pairs = torch.view_as_complex(z.real.reshape(-1, 2, 2).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones(2), z.imag[:, :2])).flatten(1)


def there_and_back(z):
    window, signal = torch.hann_window(8), z.real.flatten().repeat(3)
    spectra = torch.stft(signal, 8, 2, window=window, return_complex=True)
    return torch.istft(spectra * 1j, 8, 2, window=window), spectra.abs()


FUNCTIONS = [
    writes_through_views,
    rotated,
    there_and_back,
    lambda z: (z.mH @ z / (z[0] + 2)).sqrt(),
    torch.fft.fft2,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_compilation_matches_eager(function):
    example = (torch.randn(5, 4, dtype=torch.cfloat),)
    model = frit.compile(
        torch.export.export(Function(function), example, dynamic_shapes=({0: Dim.AUTO},))
    )
    for rows in (5, 7, 22):
        z = torch.randn(rows, 4, dtype=torch.cfloat).conj()
        torch.testing.assert_close(model(z), function(z), rtol=1e-4, atol=1e-4)
    assert model.compilations == 1, model.shapes


@pytest.mark.parametrize("function", FUNCTIONS[1:])
def test_torch_compile_has_eagers_gradients(function):
    compiled = torch.compile(function, backend="frit", fullgraph=True, options={"strict": True})
    z = torch.randn(5, 4, dtype=torch.cfloat, requires_grad=True)
    results = [torch.utils._pytree.tree_leaves(each(z)) for each in (compiled, function)]
    gradients = [torch.autograd.grad(sum((y + 1).abs().sum() for y in ys), z) for ys in results]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_numpy_arrays_and_an_input_that_changes():
    program = torch.export.export(
        Function(lambda z: z.mul_(1j) + 1), (torch.ones(2, dtype=torch.cfloat),)
    )
    model, z = frit.compile(program), np.array([1, 2j], np.complex64)
    np.testing.assert_array_equal(model(z), np.array([1 + 1j, -1], np.complex64), strict=True)
    np.testing.assert_array_equal(z, [1j, -2])
    with pytest.raises(frit.Error, match="'z' must be complex"):
        model(np.ones((2, 2), np.float32))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda z: (z + 1).conj().mul_(2), "conjugate view"),
        (torch.linalg.inv, "not supported on complex"),
    ],
)
def test_what_is_not_supported_is_named(function, cause):
    program = torch.export.export(Function(function), (torch.ones(2, 2, dtype=torch.cfloat),))
    with pytest.raises(frit.UnsupportedError, match=cause):
        frit.compile(program)


class SpectralLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 4, 2, 2, dtype=torch.cfloat))

    def forward(self, x):
        modes = torch.zeros(2, 4, 6, 4, dtype=torch.cfloat)
        lowest = torch.fft.rfft2(x)[:, :, :2, :2]
        modes[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", lowest, self.weight)
        return torch.fft.irfft2(modes, s=(6, 6)).square().mean()


@pytest.mark.parametrize("exports", [True, False])
def test_complex_weights_train_as_in_eager(exports):
    module, x = SpectralLayer(), torch.randn(2, 3, 6, 6)
    source = torch.export.export(module, (x,)) if exports else module
    trainer = frit.Trainer(source, optimizer="adam", lr=0.1, weight_decay=0)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := module(x)).backward()
        optimizer.step()
        assert trainer.step(x) == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(trainer.state_dict(), module.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("join", [torch.complex, torch.polar])
def test_parts_of_two_dtypes_are_refused_as_in_eager(join):
    program = torch.export.export(Function(lambda x: join(x, x.double())), (torch.ones(2),))
    with pytest.raises(frit.Error, match="two tensors of one float dtype"):
        frit.compile(program)

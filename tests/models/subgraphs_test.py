"""Control flow, the wrappers that export puts around regions, and numbers that come from data."""

import torch
from torch._higher_order_ops import while_loop

from tests import harness


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)

    def forward(self, x):
        def halve_until_small(y):
            start = y.new_zeros((), dtype=torch.int64), y.abs() * 40
            count, y = while_loop(
                lambda _, y: y.max() > 1, lambda n, y: (n + 1, y / 2 + x / 99), start
            )
            return y * count

        y = torch.cond(x.sum() > 0, halve_until_small, lambda y: self.layer(y).relu_(), (x,))
        return torch.cond(x.shape[0] > 4, lambda y: y * y.shape[0], torch.cos, (y,))


def test_cond_and_while_loop(tmp_path):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    model = harness.export(Branching(), (torch.rand(4, 3),), tmp_path, dynamic_shapes=shapes)
    for form in (model, model.decomposed()):
        for x in (torch.rand(4, 3), torch.rand(6, 3) / 99, -torch.rand(6, 3)):
            form.check(arguments=(x,))
    text = model.text()
    assert text.count(" if(") == text.count(" loop(") == 1


def test_no_grad_becomes_detach(tmp_path):
    class Frozen(torch.nn.Linear):
        def forward(self, x):
            y = x + 1
            with torch.no_grad():
                y[0] *= 2
                row = super().forward(y)[1]
            return y, row.add_(1)

    model = harness.export(Frozen(3, 3), (torch.randn(2, 3),), tmp_path)
    model.check()
    text = model.text()
    assert "aten.detach" in text


def test_autocast_changes_dtypes_with_no_cast_node(tmp_path):
    class Mixed(torch.nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", dtype=torch.bfloat16):
                low = super().forward(x)
                loss = torch.nn.functional.mse_loss(low, x)
                with torch.autocast("cpu", enabled=False):
                    full = x @ self.weight
                return low, low.float(), low + x, loss, full

    # Small integers once they are rounded, so that only a missing or an extra cast shows.
    def nearly_integers(*shape):
        return torch.randint(1, 4, shape) + 0.003 * torch.rand(shape)

    layer = Mixed(4, 4)
    layer.load_state_dict({"weight": nearly_integers(4, 4), "bias": nearly_integers(4)})
    x = nearly_integers(3, 4) * torch.tensor([1, -1, 1, -1])
    harness.export(layer, (x,), tmp_path).check()


def test_numbers_from_data(tmp_path):
    def forward(x):
        count = (x > 0).sum().item()
        torch._check(count > 0)
        return x * x.max().item() + count // 2, x > count / 8, count

    model = harness.export(forward, (torch.randn(8),), tmp_path)
    for form in (model, model.decomposed()):
        form.check(arguments=(torch.randn(8),))
    assert "assertion failed" in harness.refusal(model.path, inputs={"x": -torch.ones(8)})

"""In-place ops and views: a write through any alias is seen by all the others, and by no copy."""

import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F

from tests import harness

# Each makes a view or a copy of a dense [2, 4, 6] tensor. PyTorch decides which.
DERIVATIONS = {
    "slices": [
        lambda x: x[:, 1:3],
        lambda x: x[..., 1::2],
        lambda x: x[1, -1],
        lambda x: x[0, 2, 3],
        lambda x: x[:, 2:2],
        lambda x: x.narrow(2, -4, 3)[None, :, ::3],
        lambda x: x[[1, 0]],
    ],
    "permutations": [
        lambda x: x.permute(2, 0, 1)[1:4],
        lambda x: x.mT[0],
        lambda x: x[0].T[::2],
        lambda x: x.swapaxes(0, 2)[1],
        lambda x: x.moveaxis(0, -1)[2],
        lambda x: torch.einsum("abc->cab", x)[0],
        lambda x: torch.einsum("abc->ca", x),
    ],
    "pieces": [
        lambda x: x.split([1, 3], 1)[1],
        lambda x: x.chunk(3, -1)[1],
        lambda x: x.unbind(1)[2],
        lambda x: x.tensor_split(4, 2)[3],
        lambda x: torch.broadcast_tensors(x.sum(0), x)[1],
    ],
    "reshapes": [
        lambda x: x.view(6, 8)[2:, 3],
        lambda x: x.unflatten(2, (2, 3)).flatten(1, 2)[:, 3],
        lambda x: x[:, :2].reshape(2, 12),
        lambda x: x[:, :2].reshape(4, 6),
        lambda x: x[..., ::2].reshape(-1),
        lambda x: x[..., ::2].ravel(),
        lambda x: x.transpose(0, 1).reshape(8, 6),
        lambda x: x.transpose(0, 2).reshape(3, 2, 4, 2),
    ],
    "conversions": [
        lambda x: x.contiguous(),
        lambda x: x.mT.contiguous(),
        lambda x: x[None].contiguous(memory_format=torch.channels_last),
        lambda x: x.mT.float(),
        lambda x: x.double(),
        lambda x: x.to(torch.float32, copy=True),
        lambda x: x.type_as(x),
        lambda x: x.detach(),
        lambda x: x.clone(),
        lambda x: F.dropout(x, 0.5, training=False),
    ],
    "irregular": [
        lambda x: x.diagonal(1, 1, 2),
        lambda x: x.unfold(2, 3, 1)[:, :, 1],
        lambda x: x.expand(3, 2, 4, 6)[1, :, 2],
        lambda x: x.as_strided((3, 2), (7, 2), 5),
        lambda x: x[1].mT.as_strided((2, 3), (1, 6)),
    ],
}


@pytest.mark.parametrize("kind", DERIVATIONS)
def test_writes_reach_views_and_not_copies(kind, tmp_path):
    def forward(x):
        results = []
        for derive in DERIVATIONS[kind]:
            base = x + 1
            sibling, derived = base.transpose(1, 2)[:, 1:], derive(base)
            derived.mul_(3)
            seen_by_sibling = sibling + 0
            base[:, 1:].add_(10)
            results += [base, derived, seen_by_sibling]
        return results

    harness.export(forward, (torch.randn(2, 4, 6),), tmp_path).check()


def writes(x):
    y = x * 2
    y[0] = x[1, 0]
    y[:, 1:3] = 7
    y[1, torch.tensor([3, 0])] = x[0, :2] + 1
    y.mT.masked_fill_(x.mT > 1, -torch.inf)
    y[0].index_put_((torch.tensor([1, 1]),), x[0, 0], accumulate=True)
    y[1, 2].zero_()
    y[1, 1].copy_(torch.arange(6))
    y[x < -1] = 5
    return y, y.transpose(0, 1)


def spellings(x):
    y = x.abs() + 1
    y[0].pow_(2).clip_(max=6).multiply_(x[1])
    y[1] **= x[0]
    y[1, 0] //= x[0, 0].abs() + 0.1
    mask = x > 0
    mask[0] &= x[1] > 0
    return y, mask


def keeps_dtype(x):
    y = x.half()
    y[0] += x[1].double()
    counts = (x * 10).to(torch.int8)
    counts *= (x * 100).long()
    return y, counts, counts.clone().gt_(3)


def in_place_views(x):
    y = x + 1
    z = y[0]
    z.t_().unsqueeze_(0).transpose_(0, 1)[2].neg_()
    return y, z


def non_contiguous_base(x):
    y = x.permute(2, 0, 1) + 1
    y.reshape(6, 8)[0] = 1
    y.reshape(12, 4)[1] = 2
    return y, y.as_strided((3, 4), (5, 1), 2) + 0


def changes_its_input(x):
    before = x + 0
    x[0].add_(1)
    return before, x.sum(0)


def shuffles_rows(x):
    y = x + 1
    first = y[0].clone()
    y[0] = y[1]
    y[1] = first
    y[:, 1::2].diagonal(0, 1, 2).fill_(9)
    return y


@pytest.mark.parametrize(
    "forward",
    [
        writes,
        spellings,
        keeps_dtype,
        in_place_views,
        non_contiguous_base,
        changes_its_input,
        shuffles_rows,
    ],
)
def test_in_place_ops(forward, tmp_path):
    model = harness.export(forward, (torch.randn(2, 4, 6),), tmp_path)
    model.check()
    model.decomposed().check()


def test_out_arguments(tmp_path):
    def forward(x):
        y = x + 1
        torch.mul(x[0], x[1], out=y[1])
        return y

    harness.export(forward, (torch.randn(2, 4),), tmp_path).check()


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(3, momentum=0.3)
        self.register_buffer("history", torch.ones(2, 3), persistent=False)

    def forward(self, x):
        self.history[1] += x.sum(0)
        return self.norm(x)


def test_changed_buffers_are_assigned(tmp_path):
    model = harness.export(Counting().train(), (torch.randn(5, 3),), tmp_path)
    eager = Counting().train()
    eager(*model.example)
    for form in (model, model.decomposed()):
        form.check()
        # An assignment shows only in the next run, so this returns what is assigned.
        text = form.text()
        names = dict(re.findall(r'%(\S+): \S+ = parameter\(names=\["(.*?)"', text))
        assigned = re.findall(r"assign\(parameter=%(\S+), value=(%\S+)\)", text)
        assert {names[name] for name, _ in assigned} == dict(eager.named_buffers()).keys()
        path = tmp_path / "assigned.frit"
        values = ", ".join(value for _, value in assigned)
        path.write_text(re.sub(r"return \(.*", f"return ({values})", text))
        outputs = dataclasses.replace(form, path=path).run("--target=interpreter")
        for name, value in assigned:
            harness.assert_close(outputs[value[1:]], eager.get_buffer(names[name]), names[name])

"""frit.Trainer on batches whose shapes vary, against PyTorch's optimizers."""

import frit
import pytest
import torch
from frit import _native
from torch import nn
from torch.nn import functional as F

SHAPES = [(4, 6), (4, 9), (3, 3), (4, 37), (2, 5), (4, 6)]


class Tagger(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.embedding, self.last = nn.Embedding(20, 8), nn.Linear(8, 3)
        if middle == "attention":
            self.middle = nn.TransformerEncoderLayer(8, 2, 12, 0.0, F.silu, batch_first=True)
        else:
            self.middle = middle(8, 4, batch_first=True, bidirectional=True)

    def forward(self, ids, labels):
        h = self.middle(self.embedding(ids))
        h = h[0] if isinstance(h, tuple) else h
        return F.cross_entropy(self.last(h).flatten(0, 1), labels.flatten())


def batch(shape):
    return torch.randint(20, shape), torch.randint(3, shape)


def exported(net):
    axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    return torch.export.export(net, batch((2, 7)), dynamic_shapes=(axes, axes))


def follow_eager(net, trainer, shapes):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.5)
    for each in map(batch, shapes):
        optimizer.zero_grad()
        loss = net(*each)
        loss.backward()
        optimizer.step()
        assert trainer.step(*each) == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(trainer.state_dict(), dict(net.state_dict()), rtol=1e-4, atol=1e-5)


def trainer_of(model, **options):
    return frit.Trainer(model, optimizer="sgd", lr=0.1, momentum=0.5, **options)


@pytest.mark.parametrize(("exact_shapes", "compilations"), [(False, 1), (True, 7)])
def test_an_export_never_copies_its_state(exact_shapes, compilations, monkeypatch):
    net = Tagger("attention")
    trainer = trainer_of(exported(net), exact_shapes=exact_shapes)
    monkeypatch.delattr(_native, "resume")
    follow_eager(net, trainer, [*SHAPES, (1, 1)])
    assert trainer.compilations == compilations


@pytest.mark.parametrize("middle", ["attention", nn.LSTM, nn.GRU])
def test_a_module_is_traced_for_its_first_shape_and_then_for_all(middle):
    net = Tagger(middle)
    trainer = trainer_of(net)
    follow_eager(net, trainer, SHAPES)
    assert trainer.compilations == 2


def test_a_batch_that_pytorch_traces_in_another_way_gets_its_own_trace():
    class Halving(Tagger):
        def forward(self, ids, labels):
            return super().forward(ids, labels) / (2 if ids.size(1) > 20 else 1)

    net = Halving("attention")
    trainer = trainer_of(net)
    follow_eager(net, trainer, [*SHAPES, (4, 25), (4, 8)])
    assert trainer.compilations == 3


def test_a_module_with_exact_shapes_is_traced_for_each():
    net = Tagger("attention")
    trainer = trainer_of(net, exact_shapes=True)
    follow_eager(net, trainer, SHAPES[:3])
    assert trainer.compilations == 3


def test_the_traces_for_sizes_of_one_share_the_state(monkeypatch):
    net = Tagger("attention")
    trainer = trainer_of(net)
    monkeypatch.delattr(_native, "resume")
    follow_eager(net, trainer, [(3, 5), (3, 6), (1, 5), (3, 1)] * 2 + [(1, 8), (5, 1), (7, 7)])
    assert (trainer.compilations, trainer.steps) == (4, 11)


def test_a_module_that_cannot_be_traced_for_all_shapes_gets_a_warning():
    net = Tagger("attention")
    net.last.weight.register_hook(lambda gradient: gradient * 2)
    with pytest.warns(UserWarning, match="each new shape: it has a backward pass of its own"):
        follow_eager(net, trainer_of(net), SHAPES[:2])


def test_a_buffer_that_only_some_traces_change_is_followed():
    class Counting(Tagger):
        def forward(self, ids, labels):
            if ids.size(0) == 1:
                self.count += 1
            return super().forward(ids, labels) * self.count

    net = Counting("attention")
    net.count = nn.Buffer(torch.ones(()))
    trainer = trainer_of(net)
    follow_eager(net, trainer, [(3, 5), (3, 6), (1, 5), (3, 6), (1, 5), (3, 7)])


def test_a_guard_with_alternatives_excuses_no_other_guard():
    class Windows(Tagger):
        def forward(self, ids, labels):
            h = F.pad(self.embedding(ids), (0, 0, 0, -ids.size(1) % 4)).unflatten(1, (-1, 4))
            return self.last(h - h.mean(0) if ids.size(0) > 1 else h).square().mean()

    net = Windows(nn.GRU)
    follow_eager(net, trainer_of(net), [(4, 2), (4, 3), (1, 3), (4, 5), (1, 5), (4, 12)])


def test_a_branch_that_tracing_never_takes_is_noticed():
    class Sly(Tagger):
        def forward(self, ids, labels):
            is_long = isinstance(ids.size(1), int) and ids.size(1) > 10
            return super().forward(ids, labels) * (3 if is_long else 1)

    net = Sly("attention")
    with pytest.warns(UserWarning, match="traced again for each new shape: at this shape"):
        follow_eager(net, trainer_of(net), [(3, 5), (3, 6), (3, 20), (3, 12)])

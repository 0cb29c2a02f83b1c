"""frit.Trainer on models whose backward pass is not what their ops imply."""

import copy
import random
import types
import warnings

import frit
import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x

    @staticmethod
    def backward(ctx, g):
        return -ctx.scale * g, None


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, g):
        return g * (ctx.saved_tensors[0].abs() < 1)


class InNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return torch.from_numpy(g.numpy() * ctx.scale), None


def rounded(x):
    return Rounded.apply(x)


def hooked(_, h):
    h.register_hook(lambda g: g.clamp(-0.05, 0.05))
    return h


def clamps_a_weight(net, h):
    with torch.no_grad():
        net.last.weight.clamp_(-0.2, 0.2)
    return h


def clamps_its_data(net, h):
    net.last.weight.data.clamp_(-0.2, 0.2)
    return h


def averages(net, h):
    net.mean = 0.9 * net.mean + 0.1 * h.detach().mean(0)
    return Reversed.apply(h - net.mean, 1)


def has_a_target(net, h):
    with torch.no_grad():
        target = h.sin()
    return h * target


class Net(nn.Module):
    def __init__(self, middle=lambda _, h: h):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6))
        self.last, self.middle, self.scale = nn.Linear(6, 3), middle, 1.0
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x, y):
        return F.cross_entropy(self.last(self.middle(self, self.first(x)).tanh()), y)


def batch(size=5):
    return torch.randn(size, 4), torch.randint(3, (size,))


def follow_eager(net, batches, between_steps=lambda: None, model=None):
    trainer = frit.Trainer(model or net, optimizer="sgd", lr=0.5, momentum=0.5)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5, momentum=0.5)
    for each in batches:
        optimizer.zero_grad()
        loss = net(*each)
        loss.backward()
        optimizer.step()
        assert trainer.step(*each) == pytest.approx(loss.item(), rel=1e-4)
        between_steps()
    torch.testing.assert_close(trainer.state_dict(), dict(net.state_dict()), rtol=1e-4, atol=1e-5)


MIDDLES = {
    "plain": lambda _, h: h,
    "reversal": lambda _, h: Reversed.apply(h, 1),
    "straight through": lambda _, h: rounded(h),
    "tensor's hook": hooked,
    "checkpoint": lambda _, h: checkpoint(torch.sin, h, use_reentrant=False),
    "reentrant checkpoint": lambda _, h: checkpoint(torch.sin, h, use_reentrant=True),
    "unrecorded write": clamps_a_weight,
    "write to data": clamps_its_data,
    "assigned buffer": averages,
}


@pytest.mark.filterwarnings("error::UserWarning:.*module_training_test")
@pytest.mark.parametrize("name", MIDDLES)
def test_a_module_keeps_its_own_backward_pass(name):
    follow_eager(Net(MIDDLES[name]), [batch() for _ in range(3)])


def test_hooks_of_modules_and_parameters():
    net = Net()
    net.last.register_full_backward_hook(lambda _, to_inputs, __: (to_inputs[0] * 3,))
    # This one does nothing to the first gradient.
    net.last.bias.register_hook(lambda g: g.clamp(-0.4, 0.4))
    follow_eager(net, [(torch.randn(6, 4), torch.arange(6) % n) for n in (3, 1, 1)])


def test_attributes_and_shapes_may_change_between_steps():
    net = Net(lambda net, h: Reversed.apply(h, net.scale))
    changes = iter([lambda: setattr(net, "scale", 0.25), net.eval, lambda: None, lambda: None])
    follow_eager(net, [batch(size) for size in (5, 5, 5, 7)], lambda: next(changes)())


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.activation = nn.Parameter(torch.ones(())), nn.Identity()
        self.config, self.absent = types.SimpleNamespace(scales={"first": [1.0]}), None
        self.number, self.tensor = numpy.float32(1), torch.ones(())

    def forward(self, x):
        scale = self.config.scales["first"][0] * float(self.number) * (self.absent or 1)
        return self.activation(self.a * x * self.tensor * scale).sum()


def test_any_change_to_the_module_is_followed():
    net, x = Scaled(), torch.ones(1)
    trainer = frit.Trainer(net, optimizer="sgd", lr=0)
    trainer.step(x)
    for change in [
        lambda: net.config.scales["first"].__setitem__(0, 2.0),
        lambda: setattr(net, "number", numpy.float32(3)),
        lambda: setattr(net, "absent", 0.5),
        lambda: net.tensor.fill_(0.25),
        lambda: setattr(net, "activation", nn.Tanh()),
        lambda: net.activation.register_forward_hook(lambda _, __, y: y * 2),
    ]:
        change()
        assert trainer.step(x) == pytest.approx(net(x).item())
    net.a.register_hook(lambda g: g * 0)
    trainer.lr = 1
    trainer.step(x)
    assert trainer.state_dict()["a"] == 1


def test_a_frozen_weight_that_is_transposed_in_place_is_followed():
    net, example = Net(lambda net, h: net.mixer(h)), batch()
    net.mixer = nn.Linear(6, 6).requires_grad_(False)
    trainer = frit.Trainer(net, optimizer="none")
    trainer.step(*example)
    net.mixer.weight.data = net.mixer.weight.data.t()
    with pytest.warns(match="is frozen but has changed"):
        assert trainer.step(*example) == pytest.approx(net(*example).item(), rel=1e-4)


def test_pythons_own_random_numbers_get_a_warning():
    with pytest.warns(match="Python's or NumPy's generator"):
        frit.Trainer(Net(lambda _, h: h if random.random() < 2 else -h)).step(*batch())


def test_no_grad_is_kept_even_if_the_step_is_under_it():
    net, example = Net(has_a_target), batch()
    inside, outside = frit.Trainer(net), frit.Trainer(net)
    with torch.no_grad():
        inside.step(*example)
    outside.step(*example)
    torch.testing.assert_close(inside.state_dict(), outside.state_dict())


def test_tracing_leaves_the_module_and_the_generator_alone():
    net = Net(lambda net, h: F.dropout(averages(net, clamps_a_weight(net, h))))
    example, before, state = batch(), copy.deepcopy(net.state_dict()), torch.get_rng_state()
    frit.Trainer(net).step(x=example[0], y=example[1].numpy())
    torch.testing.assert_close((net.state_dict(), torch.get_rng_state()), (before, state))
    assert all(x.grad is None for x in net.parameters())


def test_a_backward_pass_that_cannot_be_traced_is_compared_with_eagers():
    with pytest.raises(frit.UnsupportedError, match="gradient of 'first.0.weight'.* not eager's"):
        frit.Trainer(Net(lambda _, h: InNumPy.apply(h, -1))).step(*batch())
    with pytest.warns(UserWarning, match="first gradients are the same without it"):
        follow_eager(Net(lambda _, h: InNumPy.apply(h, 1)), [batch()])


def test_a_transformer_with_tied_weights_and_one_tensor_for_two_inputs():
    class Language(nn.Module):
        def __init__(self, middle):
            super().__init__()
            self.table, self.head = nn.Embedding(7, 8), nn.Linear(8, 7)
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
            self.head.weight, self.middle = self.table.weight, middle

        def forward(self, ids, labels):
            logits = self.head(self.layer(self.middle(self, self.table(ids))))
            return F.cross_entropy(logits.mT, labels)

    ids = torch.randint(7, (2, 5))
    for name in ("plain", "reversal"):
        follow_eager(Language(MIDDLES[name]), [(ids, ids), (ids, ids.flip(1))])


@pytest.mark.filterwarnings("ignore:.*_flat_weights")
def test_a_recurrent_layer_before_a_custom_function():
    net = Net(lambda net, h: Reversed.apply(net.recurrent(h[:2])[0], 1).sum(0) + h)
    net.recurrent = nn.LSTM(6, 6)
    follow_eager(net, [batch()])


def test_a_module_resumes(tmp_path):
    net, example, path = Net(MIDDLES["reversal"]), batch(), tmp_path / "checkpoint.safetensors"
    trainer = frit.Trainer(net, lr=0.1)
    torch.testing.assert_close(trainer.state_dict(), dict(net.state_dict()))
    trainer.step(*example)
    trainer.save(path)
    resumed = frit.Trainer(Net(MIDDLES["reversal"]), resume=path)
    assert resumed.steps == 1
    assert [resumed.step(*example) for _ in range(2)] == [trainer.step(*example) for _ in range(2)]


def test_an_exported_program_keeps_the_gradient_through_an_unrecorded_write():
    net = Net(clamps_a_weight)
    follow_eager(net, [batch(), batch()], model=torch.export.export(copy.deepcopy(net), batch()))


def with_a_hook(register):
    net = Net()
    register(net)
    return net


@pytest.mark.parametrize(
    ("make", "has_grad", "sign"),
    [
        (lambda: Net(MIDDLES["reversal"]), True, "custom autograd.Function"),
        (lambda: Net(MIDDLES["straight through"]), True, "custom autograd.Function"),
        (lambda: with_a_hook(lambda n: n.last.register_full_backward_hook(print)), True, "hook"),
        (lambda: with_a_hook(lambda n: n.last.bias.register_hook(print)), True, "'last.bias' has"),
        (lambda: Net(clamps_a_weight), False, "exported under no_grad"),
    ],
)
def test_an_exported_program_warns_of_what_it_lost(make, has_grad, sign):
    with torch.set_grad_enabled(has_grad):
        program = torch.export.export(make(), batch())
    with pytest.warns(UserWarning, match=sign):
        frit.Trainer(program, "interpreter")


def test_a_strict_export_warns_too():
    program = torch.export.export(Net(MIDDLES["straight through"]), batch(), strict=True)
    with pytest.warns(UserWarning, match="custom autograd.Function"):
        frit.Trainer(program, "interpreter")


@pytest.mark.parametrize("strict", [False, True])
def test_a_healthy_exported_program_gets_no_warning(strict):
    class Derived(Net):
        def forward(self, x, y):
            return super().forward(x, y) + self.last.forward(self.mean).mean()

    program = torch.export.export(Derived(has_a_target), batch(), strict=strict)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frit.Trainer(program, "interpreter")
    assert not [str(each.message) for each in caught if each.category is UserWarning]

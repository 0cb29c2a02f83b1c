"""frit.Trainer, against PyTorch's optimizers."""

import frit
import pytest
import torch


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)
        )

    def forward(self, x, y):
        return (self.layers(x) - y).square().mean()


@pytest.fixture
def setting():
    torch.manual_seed(0)
    model = Regression()
    batches = [(torch.randn(size, 4), torch.randn(size, 1)) for size in (6, 6, 9, 6)]
    shapes = [{0: torch.export.Dim("batch")}] * 2
    return model, torch.export.export(model, batches[0], dynamic_shapes=shapes), batches


def test_follows_pytorch_over_changing_batches_and_rates(setting):
    model, program, batches = setting
    trainer = frit.Trainer(program, optimizer="sgd", momentum=0.9)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    for step, batch in enumerate(batches):
        trainer.lr = optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
        loss = model(*batch)
        assert trainer.step(*batch) == pytest.approx(loss.item(), rel=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()))


def test_resuming_gives_the_same_bits(setting, tmp_path):
    _, program, batches = setting
    trainer = frit.Trainer(program)
    trainer.step(*batches[0])
    trainer.save(tmp_path / "checkpoint.safetensors")
    resumed = frit.Trainer(program, resume=tmp_path / "checkpoint.safetensors")
    assert [trainer.step(*batch) for batch in batches] == [
        resumed.step(*batch) for batch in batches
    ]
    assert resumed.steps == 5


def test_a_step_that_fails_changes_nothing(setting):
    _, program, batches = setting
    trainer = frit.Trainer(program)
    x, y = batches[0]
    before = trainer.state_dict()
    with pytest.raises(frit.Error, match="finite"):
        trainer.step(x, y * float("nan"))
    torch.testing.assert_close(trainer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 1e-5, "betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 9, "no_decay": ["*.bias"]},
        {"optimizer": "adam", "clip_norm": 0.01, "accumulate": 2, "precision": "bf16"},
        {"optimizer": "sgd", "momentum": 0.5, "nesterov": True, "freeze": "layers.0.*,*.1.bias"},
    ],
)
def test_a_checkpoints_settings_hold_unless_others_are_given(setting, tmp_path, options):
    _, program, batches = setting
    path = tmp_path / "checkpoint.safetensors"
    trainer = frit.Trainer(program, **options)
    trainer.step(*batches[0])
    trainer.lr *= 3
    trainer.save(path)
    # They outlast a second checkpoint.
    frit.Trainer(program, "interpreter", resume=path).save(path)
    resumed = frit.Trainer(program, resume=path)
    for each in (trainer, resumed):
        each.step(*batches[1])
    torch.testing.assert_close(resumed.state_dict(), trainer.state_dict(), rtol=0, atol=0)
    assert frit.Trainer(program, "interpreter", resume=path, lr=0.5).lr == 0.5


def test_none_ends_a_checkpoints_clipping_and_weights_may_be_saved_over(setting, tmp_path):
    _, program, batches = setting
    path = tmp_path / "checkpoint.safetensors"
    frit.Trainer(program, optimizer="sgd", lr=1, clip_norm=1e-6).save(path)
    resumed = frit.Trainer(program, resume=path, clip_norm=None)
    unclipped = frit.Trainer(program, weights=path, optimizer="sgd", lr=1)
    for trainer in (resumed, unclipped):
        trainer.step(*batches[0])
    torch.testing.assert_close(resumed.state_dict(), unclipped.state_dict())
    unclipped.save(path)
    assert frit.Trainer(program, resume=path).steps == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("lr", value) for value in ({"w": 1}, "1e-3", -1, float("nan"), torch.ones(2))],
        *[("weight_decay", [0.1]), ("betas", 0.9), ("betas", (0.9, 1)), ("eps", "small")],
        *[("accumulate", 1.5), ("clip_norm", 0), ("seed", "1"), ("freeze", [1]), ("threads", 1.5)],
        *[("allow_tf32", "no"), ("cache_size", None), ("no_decay", 3), ("resume", True)],
    ],
)
def test_a_bad_option_is_named_at_once(name, value):
    with pytest.raises((TypeError, frit.Error), match=f"{name} must be"):
        frit.Trainer(Regression(), **{name: value})


def test_a_bad_rate_is_named_when_it_is_set():
    trainer = frit.Trainer(Regression(), lr=torch.tensor(0.5))
    with pytest.raises(TypeError, match="lr must be a number, not dict"):
        trainer.lr = {"w": 1}
    assert trainer.lr == 0.5


@pytest.mark.parametrize("count", [2, 40])
def test_distances_have_their_gradient_beside_a_close_point(count):
    class Distances(torch.nn.Linear):
        def forward(self, points):
            return torch.cdist(self.weight, points).sum()

    model, points = Distances(2, 1, bias=False), torch.randn(count, 2)
    model.weight.data = torch.tensor([[1.0, 0]])
    points[0] = torch.tensor([1, 1e-17 if count == 2 else 1e-6])
    trainer = frit.Trainer(torch.export.export(model, (points,)), optimizer="sgd", lr=1)
    trainer.step(points)
    slopes = torch.nn.functional.normalize(model.weight - points, eps=0)
    torch.testing.assert_close(trainer.state_dict()["weight"], model.weight - slopes.sum(0))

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

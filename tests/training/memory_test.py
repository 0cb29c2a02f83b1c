"""What keeps a step's memory down, and that none of it changes the gradients."""

import copy
import re

import frit
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests import harness
from tests.training import jobs


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def arena(model, batch, folder, *flags):
    """In megabytes."""
    path = jobs.saved(model, batch, folder / "model.pt2")
    log = jobs.succeeds(harness.frit("bench", path, "--seconds=0", *flags))
    return float(re.search(r"an arena of (\S+) MB", log)[1])


def assert_gradients_of_eager(model, batches, **options):
    reference = copy.deepcopy(model)
    trainer = frit.Trainer(model, optimizer="none", **options)
    for batch in batches:
        model.zero_grad()
        reference.zero_grad()
        expected = reference(**batch)["loss"]
        expected.backward()
        assert trainer.step(**batch) == pytest.approx(expected.item(), rel=1e-5)
        jobs.assert_same_tensors(
            *({n: x.grad for n, x in m.named_parameters()} for m in (model, reference))
        )
    return trainer


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        (torch.float32, ["--train"]),
        (torch.float32, ["--train", "--precision=bf16"]),
        (torch.float32, ["--precision=bf16"]),
        (torch.bfloat16, ["--train"]),
    ],
)
def test_attention_takes_memory_in_proportion_to_the_length(dtype, flags, tmp_path):
    model = jobs.Decoder(layers=1, dropout=0.1).to(dtype)
    short, long = (arena(model, jobs.tokens(1, n), tmp_path, *flags) for n in (1024, 2048))
    assert long < 2.2 * short


def test_attention_has_eagers_gradients():
    assert_gradients_of_eager(jobs.Decoder(), [jobs.tokens(2, n) for n in (40, 300, 170)])


WORDS = 20000


class Head(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.words, self.head, self.loss = nn.Embedding(WORDS, 8), nn.Linear(8, WORDS), loss
        self.head.weight = self.words.weight
        self.register_buffer("by_class", torch.rand(WORDS))

    def forward(self, x, y):
        return {"loss": self.loss(self, self.head(self.words(x).tanh()), y)}


def rows(logits, y, **options):
    return F.cross_entropy(logits.reshape(-1, WORDS), y.reshape(-1), **options)


LOSSES = {
    "shifted": lambda m, z, y: rows(z[:, :-1].contiguous().float(), y[:, 1:]),
    "transposed": lambda m, z, y: F.cross_entropy(z.transpose(1, 2), y, reduction="sum") / 999,
    "capped": lambda m, z, y: rows(5 * (z / 5).tanh(), y, weight=m.by_class, label_smoothing=0.1),
    "masked": lambda m, z, y: (rows(z, y, reduction="none") * (y.flatten() % 2)).mean(),
    "two_steps": lambda m, z, y: F.nll_loss(z.log_softmax(-1).flatten(0, 1), y.flatten()),
}


def with_ignored(length):
    batch = jobs.tokens(3, length, WORDS)
    batch["y"][1, length // 3 :] = -100
    return batch


@pytest.mark.parametrize("name", LOSSES)
def test_a_large_loss_never_holds_all_its_logits(name, tmp_path):
    model, batch = Head(LOSSES[name]), with_ignored(517)
    assert arena(model, batch, tmp_path, "--train") < 0.6 * batch["y"].numel() * WORDS * 4e-6
    trainer = assert_gradients_of_eager(model, [batch])
    assert trainer.evaluate(**batch)["loss"] == pytest.approx(
        model(**batch)["loss"].item(), rel=1e-5
    )


def test_chunks_follow_a_varying_length():
    batches = [with_ignored(length) for length in (180, 181, 7, 200)]
    assert assert_gradients_of_eager(Head(LOSSES["shifted"]), batches).compilations == 2


def test_spare_rows_give_no_nan_to_a_head_that_is_singular_at_zero():
    model = Head(lambda m, z, y: rows(z.square().log(), y))
    model.head.bias = None
    trainer = frit.Trainer(model, optimizer="none")
    for length in (201, 203, 202):
        batch = with_ignored(length)
        assert trainer.step(**batch) == pytest.approx(model(**batch)["loss"].item(), rel=1e-4)
        assert model.words.weight.grad.isfinite().all()


def test_a_gradient_that_needs_every_loss_is_still_right():
    assert_gradients_of_eager(Head(lambda m, z, y: rows(z, y).square()), [with_ignored(180)])


def test_a_budget_changes_the_arena_and_not_the_weights(tmp_path):
    model, batch = jobs.Decoder(width=64, layers=12, dropout=0.2), jobs.tokens(16, 128)
    free = arena(model, batch, tmp_path, "--train")
    budget = int(0.6 * free)
    assert (
        0.6 * budget
        < arena(model, batch, tmp_path, "--train", f"--memory_budget={budget}")
        < budget
    )
    assert arena(model, batch, tmp_path, "--train", "--memory_budget=0") < 0.4 * free

    def trained(**options):
        trainer = frit.Trainer(tmp_path / "model.pt2", optimizer="sgd", lr=0.1, **options)
        trainer.step(**batch)
        return trainer.state_dict()

    with pytest.warns(UserWarning, match="over the memory budget of 1$"):
        jobs.assert_same_tensors(trained(memory_budget=1), trained())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_models_own_checkpoints_ask_for_recomputation(reentrant, monkeypatch):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            for block in self:
                x = checkpoint(block, x.requires_grad_(), use_reentrant=reentrant)
            return x

    budgets, new_trainer = [], frit._native.new_trainer

    def noting(entry, options, settings):
        budgets.append(options.memory_budget)
        return new_trainer(entry, options, settings)

    monkeypatch.setattr(frit._native, "new_trainer", noting)
    model = jobs.Decoder(width=64, layers=3)
    model.blocks = Checkpointed(*model.blocks)
    assert_gradients_of_eager(model, [jobs.tokens(16, length) for length in (70, 90, 80)])
    assert budgets == [0, 0]


def test_bf16_leaves_alone_where_autocast_is_off(tmp_path):
    class Exact(nn.Module):
        def __init__(self):
            super().__init__()
            self.rounded, self.exact = nn.Linear(8, 10), nn.Linear(10, 12)

        def forward(self, x):
            x = self.rounded(x)
            with torch.autocast("cpu", enabled=False):
                return self.exact(x).square().mean()

    path = jobs.saved(Exact(), {"x": torch.randn(4, 8)}, tmp_path / "model.pt2")
    flags = "--train", "--precision=bf16", "--passes=DeadCodeEliminate"
    halves = re.findall(
        r": bf16\[(\S+)\] = matmul", jobs.succeeds(harness.frit("opt", path, *flags))
    )
    assert sorted(halves) == ["10,8", "4,10"]


def test_bf16_leaves_a_convolution_whose_weight_outweighs_its_image(tmp_path):
    def is_rounded(side):
        layer = nn.Conv2d(256, 256, 3, padding=1)
        model = nn.Sequential(layer, harness.Function(torch.sum))
        path = jobs.saved(model, {"x": torch.randn(16, 256, side, side)}, tmp_path / "model.pt2")
        flags = "--train", "--precision=bf16", "--passes=EmptyPass"
        return "bf16" in jobs.succeeds(harness.frit("opt", path, *flags))

    assert [is_rounded(side) for side in (1, 2, 14)] == [False, False, True]

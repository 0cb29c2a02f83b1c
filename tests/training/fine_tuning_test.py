"""What a fine-tune needs of `frit.Trainer` and of `frit train`, against PyTorch."""

import copy
import re

import frit
import numpy
import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from tests import harness
from tests.training import jobs


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_groups_are_torchs_and_a_checkpoint_keeps_them(tmp_path):
    model, batches = jobs.Decoder(), [jobs.tokens(4) for _ in range(4)]
    reference = copy.deepcopy(model)
    own = {"lr": 3e-2, "betas": (0.5, 0.9), "weight_decay": 0.5}
    optimizer = torch.optim.AdamW(
        [
            {"params": [reference.head.weight], **own},
            {"params": [reference.head.bias], **own, "weight_decay": 0},
            {"params": reference.words.parameters(), "eps": 1.0},
            {"params": reference.blocks.parameters()},
        ],
        lr=1e-2,
        eps=1e-3,
    )
    groups = [{"params": model.head.parameters(), **own}, {"params": "words.*", "eps": 1.0}]
    trainer = frit.Trainer(model, lr=1e-2, eps=1e-3, groups=groups, no_decay="head.bias")
    trainer.step(**batches[0])
    trainer.save(tmp_path / "state.safetensors")
    with pytest.raises(frit.Error, match="with resume give lr too"):
        frit.Trainer(model, resume=tmp_path / "state.safetensors", groups=groups)
    trainer = frit.Trainer(model, resume=tmp_path / "state.safetensors")
    losses = [trainer.step(**batch) for batch in batches[1:]]
    assert losses == pytest.approx(jobs.eager_losses(reference, optimizer, batches)[1:], rel=1e-5)
    jobs.assert_same_tensors(trainer.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [{"params": "nothing.*"}]}, "no trainable parameter matches 'nothing"),
        ({"groups": [{"params": "head.*", "momentum": 0.9}]}, "adamw does not take momentum"),
        ({"groups": [{"params": "head.*", "rate": 1}]}, "not rate"),
        ({"groups": [{"params": [torch.ones(1)]}]}, "the module's parameters"),
        ({"metrics": "top5"}, "no output named 'top5'; its outputs are loss, accuracy"),
        ({"quantize": "int4"}, "quantize needs frozen matrices"),
        ({"optimizer": "none", "clip_norm": 1}, "need one of Frit's optimizers"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(options, message):
    with pytest.raises(frit.Error, match=message):
        frit.Trainer(jobs.Decoder(), **options).step(**jobs.tokens(2))


class Normed(jobs.Decoder):
    def __init__(self):
        super().__init__(dropout=0.3)
        self.blocks.extend([nn.BatchNorm1d(9), nn.Dropout(0.5)])


@pytest.mark.parametrize("from_file", [False, True])
def test_an_evaluation_reads_the_live_weights_and_changes_nothing(from_file, tmp_path):
    model, batch, held_out = Normed(), jobs.tokens(4), jobs.tokens(4)
    source = jobs.saved(model, batch, tmp_path / "model.pt2") if from_file else model
    trainer, undisturbed = (frit.Trainer(source, lr=0.01, metrics="accuracy") for _ in range(2))
    for _ in range(3):
        reference = Normed().eval()
        reference.load_state_dict({n: torch.as_tensor(x) for n, x in trainer.state_dict().items()})
        expected = {name: x.item() for name, x in reference(**held_out).items()}
        assert trainer.evaluate(**held_out) == pytest.approx(expected, rel=1e-5)
        assert trainer.step(**batch) == undisturbed.step(**batch)
    assert model.training
    assert trainer.compilations == 1


def classified():
    return torch.randn(6, 8) * 3 + 2, torch.randint(3, (6,))


def classifier(layer):
    return nn.Sequential(nn.Linear(8, 8), layer, nn.Linear(8, 3))


def test_an_evaluation_follows_buffers_that_only_some_steps_change():
    model, (x, y) = classifier(nn.BatchNorm1d(8)), classified()
    trainer, reference = frit.Trainer(model, loss="cross_entropy"), copy.deepcopy(model).eval()
    for _ in range(2):
        for is_training in (True, False):
            model[1].train(is_training)
            trainer.step(x, y)
        reference.load_state_dict(trainer.state_dict())
        expected = F.cross_entropy(reference(x), y).item()
        assert trainer.evaluate(x, y)["loss"] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(frit.Error, match="'labels' is missing"):
        trainer.evaluate(x)


def test_an_onnx_file_in_training_mode_is_evaluated_without_dropout(tmp_path):
    x, y = classified()

    def trainer_of(model):
        mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False, **mode)
        return frit.Trainer(tmp_path / "model.onnx", loss="cross_entropy", lr=0)

    model = classifier(nn.Dropout(0.5))
    trainer, expected = trainer_of(model), F.cross_entropy(model.eval()(x), y).item()
    assert trainer.step(x, y) != trainer.evaluate(x, y)["loss"] == pytest.approx(expected, rel=1e-5)
    with pytest.warns(UserWarning, match="each batch's own statistics"):
        trainer_of(classifier(nn.BatchNorm1d(8))).evaluate(x, y)


def test_the_callers_optimizer_may_change_any_weight(tmp_path):
    model, (x, y) = classifier(nn.Tanh()), classified()
    trainer = frit.Trainer(model, optimizer="none", loss="cross_entropy")

    def assert_follows(*runs):
        for run in runs:
            assert run() == pytest.approx(F.cross_entropy(model(x), y).item(), rel=1e-5)
        jobs.assert_same_tensors(trainer.state_dict(), model.state_dict())

    step, evaluate = lambda: trainer.step(x, y), lambda: trainer.evaluate(x, y)["loss"]
    assert_follows(evaluate)
    model[0].weight.data *= 0.5
    assert_follows(evaluate, step)
    model[0].weight.data *= 0.5
    model[0].requires_grad_(False)
    assert_follows(step, evaluate)
    for runs in ((evaluate, step), (step, evaluate)):
        model[0].weight.data *= 2
        with pytest.warns(UserWarning, match="'0.weight' is frozen but has changed"):
            assert_follows(*runs)
    compilations = trainer.compilations
    model[2].weight.data *= 2
    assert_follows(step, evaluate)
    assert trainer.compilations == compilations
    with pytest.raises(frit.Error, match="save its state_dict"):
        trainer.save(tmp_path / "state.safetensors")
    with pytest.raises(frit.Error, match="load them into it"):
        frit.Trainer(model, optimizer="none", weights=model.state_dict())


def test_a_step_returns_its_metrics():
    model, batch = jobs.Decoder(), jobs.tokens(30)
    trainer = frit.Trainer(model, metrics=["accuracy"])
    trainer.step(**batch)
    assert trainer.metrics == pytest.approx({"accuracy": model(**batch)["accuracy"].item()})


def test_a_module_under_an_optimizer_of_the_callers_own():
    model, batches = jobs.Decoder(), [jobs.tokens(4) for _ in range(4)]
    model.blocks.append(nn.BatchNorm1d(9))
    reference = copy.deepcopy(model)
    optimizers = [torch.optim.RMSprop(each.parameters(), eps=0.1) for each in (model, reference)]
    trainer = frit.Trainer(model, optimizer="none")
    for pair in (batches[:2], batches[2:]):
        for batch in pair:
            trainer.step(**batch)
            reference(**batch)["loss"].backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    jobs.assert_same_tensors(model.state_dict(), reference.state_dict())
    expected = reference.eval()(**batches[0])["loss"].item()
    assert trainer.evaluate(**batches[0])["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_file_under_an_optimizer_of_the_callers_own(tmp_path):
    model, batch = jobs.Decoder(), jobs.tokens(4)
    path = jobs.saved(model, batch, tmp_path / "model.pt2")
    trainer, losses = frit.Trainer(path, optimizer="none", freeze="words.*"), []
    for _ in range(3):
        losses.append(trainer.step(**batch))
        weights = trainer.state_dict()
        trainer.set_weights({n: weights[n] - 0.1 * g for n, g in trainer.gradients().items()})
    optimizer = torch.optim.SGD([*model.blocks.parameters(), *model.head.parameters()], 0.1)
    assert losses == pytest.approx(jobs.eager_losses(model, optimizer, 3 * [batch]), rel=1e-5)
    with pytest.raises(frit.Error, match=r"'words\.weight' is not trained"):
        trainer.set_weights({"words.weight": weights["words.weight"]})


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_a_model_with_no_loss_gets_one(form, loss, tmp_path):
    layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.BatchNorm2d(4), nn.Flatten(), nn.LayerNorm(36)
    model = source = nn.Sequential(*layers, nn.Linear(36, 5)).eval()
    # The exporter merges initializers that are equal.
    for x in model.state_dict().values():
        x.copy_(torch.rand(x.shape) / 2 + 0.01)
    if form == "onnx":
        source = tmp_path / "model.onnx"
        shapes = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(model, (torch.randn(3, 2, 5, 5),), source, dynamic_shapes=shapes)
    trainer = frit.Trainer(source, optimizer="sgd", lr=0.01, loss=loss)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for rows in (3, 6, 4):
        x = torch.randn(rows, 2, 5, 5)
        labels = torch.randn(rows, 5) if loss == "mse" else torch.randint(5, (rows,))
        optimizer.zero_grad()
        expected = (F.mse_loss if loss == "mse" else F.cross_entropy)(model(x), labels)
        expected.backward()
        optimizer.step()
        assert trainer.step(x, labels) == pytest.approx(expected.item(), rel=1e-4)
    outputs = trainer.evaluate(x, labels=labels)
    harness.assert_close(next(filter(torch.is_tensor, outputs.values())), model(x).detach())
    if loss == "cross_entropy":
        expected = (model(x).argmax(1) == labels).float().mean().item()
        assert outputs["accuracy"] == pytest.approx(expected)


def llama_with_lora():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 37, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        num_attention_heads=4, num_key_value_heads=2, use_cache=False, **sizes
    )
    lora = peft.LoraConfig(r=4, init_lora_weights=False, task_type="CAUSAL_LM")
    return peft.get_peft_model(transformers.LlamaForCausalLM(config), lora).train()


def padded(length):
    ids = torch.randint(37, (4, length))
    mask = (torch.arange(length) < torch.tensor([[length], [3], [length // 2], [5]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def test_lora_with_dynamic_padding_follows_pytorch():
    model, batches = llama_with_lora(), [padded(length) for length in (20, 33, 24, 30)]
    trainer = frit.Trainer(model, optimizer="sgd", lr=0.5)
    losses = [trainer.step(**batch) for batch in batches]
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    assert losses == pytest.approx(jobs.eager_losses(model, optimizer, batches), rel=1e-5)
    jobs.assert_same_tensors(trainer.state_dict(), model.state_dict())
    assert trainer.compilations == 2


def test_lora_on_int4_has_the_gradient_of_the_quantised_model():
    model, batch = llama_with_lora(), padded(20)
    exact = model(**batch).loss.item()
    trainer = frit.Trainer(model, optimizer="none", quantize="int4")
    before = trainer.evaluate(**batch)["loss"]
    loss = trainer.step(**batch)
    assert loss == pytest.approx(before, rel=1e-5)
    assert 1e-5 < abs(loss - exact) < 0.05
    # The slope along the gradient is its length, which a gradient of other weights would miss.
    trained = [x for x in model.parameters() if x.requires_grad]
    length = torch.cat([x.grad.flatten() for x in trained]).norm().item()

    def loss_after_moving(distance):
        for x in trained:
            x.data += x.grad * (distance / length)
        return trainer.evaluate(**batch)["loss"]

    assert (loss_after_moving(0.01) - loss_after_moving(-0.02)) / 0.02 == pytest.approx(
        length, rel=2e-3
    )


def test_quantised_weights_stay_narrow_in_a_step(tmp_path):
    model = jobs.Decoder(width=512, layers=4).requires_grad_(False)
    model.words.requires_grad_()
    path = jobs.saved(model, jobs.tokens(2), tmp_path / "model.pt2")
    log = jobs.succeeds(harness.frit("bench", path, "--train", "--quantize=int4", "--seconds=0"))
    weights, arena = map(
        float, re.search(r"(\S+) MB of weights and an arena of (\S+)", log).groups()
    )
    assert weights + arena < 0.5 * sum(x.nbytes for x in model.parameters()) / 1e6


@pytest.fixture
def job(tmp_path):
    data = jobs.tokens(44)
    (tmp_path / "shards").mkdir()
    for number, (start, end) in {1: (0, 5), 2: (5, 5), 9: (5, 30), 10: (30, 44)}.items():
        part = {name: x[start:end] for name, x in data.items()}
        if number == 9:
            numpy.savez(tmp_path / "shards/part9.npz", **part)
        else:
            harness.save_tensors(part, tmp_path / f"shards/part{number}.safetensors")
    (tmp_path / "shards/README.md").write_text("not a shard")
    harness.save_tensors(data, tmp_path / "whole.safetensors")
    path = jobs.saved(Normed(), jobs.tokens(4), tmp_path / "model.pt2")
    return lambda *flags: harness.frit("train", path, "--log_every=1", "--steps=14", *flags)


@pytest.mark.parametrize("order", ["--noshuffle", "--shuffle"])
def test_a_folder_of_shards_is_their_concatenation(order, job, tmp_path):
    logs = [job(order, f"--data={tmp_path / each}") for each in ("shards", "whole.safetensors")]
    first, second = (jobs.losses_in(jobs.succeeds(log)) for log in logs)
    assert len(first) == 14
    assert first == second


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"x": (2, 9)}, "lacks 'y'"),
        ({"x": (2, 9), "y": (2, 9), "z": (2, 9)}, "has 'z'"),
        ({"x": (2, 8), "y": (2, 8)}, "does not go after"),
        ({"x": (2, 9), "y": (3, 9)}, "'y' has 3 rows and 'x' has 2"),
    ],
)
def test_a_shard_that_does_not_fit_is_named(part, message, job, tmp_path):
    tensors = {name: torch.zeros(shape, dtype=torch.int64) for name, shape in part.items()}
    harness.save_tensors(tensors, tmp_path / "shards/part11.safetensors")
    result = job(f"--data={tmp_path / 'shards'}")
    assert result.returncode == 1
    assert "part11.safetensors" in result.stderr
    assert message in result.stderr


def test_held_out_data_is_evaluated_as_in_pytorch(job, tmp_path):
    held_out = jobs.tokens(12)
    path, state = harness.save_tensors(held_out, tmp_path / "held"), tmp_path / "state.safetensors"
    flags = f"--eval_data={path}", "--eval_every=6", "--metrics=accuracy", f"--save={state}"
    log = jobs.succeeds(job(f"--data={tmp_path / 'shards'}", "--groups=head.*:lr_scale=50", *flags))
    found = re.findall(r"held out after step (\d+)  loss (\S+)  accuracy (\S+)", log)
    assert [step for step, _, _ in found] == ["6", "12", "14"]
    model = Normed().eval()
    model.load_state_dict(jobs.tensors_in(state), strict=False)
    expected = [x.item() for x in model(**held_out).values()]
    assert list(map(float, found[-1][1:])) == pytest.approx(expected, rel=1e-4)


def test_batch_size_sets_a_symbolic_first_axis(tmp_path):
    model, x, labels = nn.Linear(4, 3).eval(), torch.randn(10, 4), torch.randint(3, (10,))
    path, shapes = tmp_path / "model.onnx", ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, (x,), path, dynamic_shapes=shapes, input_names=["x"])
    data = harness.save_tensors({"x": x, "labels": labels}, tmp_path / "data")
    command = "train", path, f"--data={data}", "--loss=cross_entropy", "--lr=0", "--log_every=1"
    assert "--batch_size" in harness.frit(*command).stderr
    result = harness.frit(*command, "--batch_size=5")
    expected = F.cross_entropy(model(x), labels, reduction="none").view(2, 5).mean(1).tolist()
    assert jobs.losses_in(jobs.succeeds(result)) == pytest.approx(expected, rel=1e-5)
    assert "symbolic" not in result.stderr

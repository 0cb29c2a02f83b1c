"""Holds `frit train` to PyTorch's autograd and optimizers."""

import copy
import math
import re
import signal
import subprocess

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.nn import functional

from tests import harness

BATCHES = 5


class Classifier(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, x, y):
        return functional.cross_entropy(self.net(x), y)


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


class LanguageModel(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, y):
        return self.net(input_ids=x, labels=y, use_cache=False).loss


class Stops(nn.Module):
    """Every way for a parameter to get less than its whole gradient."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.frozen, self.unused, self.teacher = (nn.Linear(6, 6) for _ in range(5))
        self.frozen.requires_grad_(False)

    def forward(self, x, y):
        with torch.no_grad():
            target = self.teacher(x)
        hidden = self.a(x)
        hidden = torch.cond(x.sum() > 0, lambda h: h.sin(), lambda h: h * h, (hidden,))
        out = self.frozen(self.b(hidden) * hidden.detach())
        return functional.mse_loss(out, target) + functional.cross_entropy(out, y)


def mlp(*middle):
    return Classifier(nn.Linear(6, 17), nn.Tanh(), *middle, nn.Linear(17, 4))


def convolutional():
    return Classifier(
        nn.Conv2d(3, 8, 5, 2, 2, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Residual(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.SiLU(), nn.Conv2d(8, 8, 1)),
        nn.AvgPool2d(2),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )


def gpt2():
    off = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(
        vocab_size=50, n_positions=9, n_embd=24, n_layer=2, n_head=3, **off
    )
    return LanguageModel(transformers.GPT2LMHeadModel(config))


def labelled(*shape):
    return torch.randn(4 * BATCHES, *shape), torch.randint(4, (4 * BATCHES,))


MODELS = {
    "mlp": lambda: (mlp(), labelled(6)),
    "convolutional": lambda: (convolutional(), labelled(3, 16, 16)),
    "gpt2": lambda: (gpt2(), tuple(torch.randint(50, (4 * BATCHES, 9)) for _ in "xy")),
    "stops": lambda: (Stops(), labelled(6)),
    "dropout": lambda: (mlp(nn.BatchNorm1d(17), nn.Dropout(0.3)), labelled(6)),
}


class Setup:
    def __init__(self, name, folder):
        torch.manual_seed(0)
        self.module, (self.x, self.y) = MODELS[name]()
        self.exported = harness.export(copy.deepcopy(self.module), self.batch(0), folder)
        self.data = harness.save_tensors({"x": self.x, "y": self.y}, folder / "data.safetensors")

    def batch(self, number):
        rows = slice(number % BATCHES * 4, number % BATCHES * 4 + 4)
        return self.x[rows], self.y[rows]

    def arguments(self, save):
        return "train", self.exported.path, f"--data={self.data}", f"--save={save}", "--log_every=1"

    def train(self, save, flags):
        """Each step's loss, and the checkpoint."""
        result = harness.frit(*self.arguments(save), *flags.split())
        assert result.returncode == 0, result.stderr
        assert "decomposed" not in result.stderr
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
        return losses, safetensors.torch.load(save.read_bytes())

    def check(self, save, flags, make_optimizer, steps=20, rate=None, accumulate=1, clip=None):
        module = copy.deepcopy(self.module)
        optimizer = make_optimizer(module)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate or (lambda step: 1))
        expected = []
        for step in range(steps):
            batches = (self.batch(step * accumulate + part) for part in range(accumulate))
            loss = sum(module(*batch) for batch in batches) / accumulate
            optimizer.zero_grad()
            loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(module.parameters(), clip)
            optimizer.step()
            schedule.step()
            expected.append(loss.item())
        losses, checkpoint = self.train(save, f"--steps={steps} {flags}")
        assert losses == pytest.approx(expected, rel=1e-4)
        weights = {k: v for k, v in checkpoint.items() if not k.startswith("optimizer/")}
        copy.deepcopy(module).load_state_dict(weights)
        return module, weights


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    made = {}
    return lambda name: (
        made.get(name) or made.setdefault(name, Setup(name, tmp_path_factory.mktemp(name)))
    )


@pytest.fixture
def save(tmp_path):
    return tmp_path / "checkpoint.safetensors"


@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize("name", ["mlp", "convolutional", "gpt2", "stops"])
def test_gradients(setups, save, name, target):
    # After one step, SGD's momentum buffer is the gradient.
    flags = f"--optimizer=sgd --momentum=0.5 --target={target}"
    module, weights = setups(name).check(
        save, flags, lambda m: torch.optim.SGD(m.parameters(), momentum=0.5), steps=1
    )
    prefix = "optimizer/momentum_buffer/"
    checkpoint = safetensors.torch.load(save.read_bytes())
    actual = {k.removeprefix(prefix): v for k, v in checkpoint.items() if k.startswith(prefix)}
    parameters = dict(module.named_parameters(remove_duplicate=False))
    assert len(actual) == sum(parameter.grad is not None for parameter in module.parameters())
    for key, gradient in actual.items():
        harness.assert_close(gradient, parameters[key].grad, key)
    for key, tensor in module.state_dict().items():
        harness.assert_close(weights[key], tensor, key)


@pytest.mark.parametrize("name", ["convolutional", "gpt2", "stops"])
def test_the_loss_follows_pytorch(setups, save, name):
    setups(name).check(save, "", lambda m: torch.optim.AdamW(m.parameters()))


@pytest.mark.parametrize("name", ["convolutional", "gpt2"])
def test_bf16_tracks_f32(setups, save, name):
    exact, _ = setups(name).train(save, "--steps=20")
    mixed, checkpoint = setups(name).train(save, "--steps=20 --precision=bf16")
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=4 * torch.finfo(torch.bfloat16).eps)
    assert torch.bfloat16 not in {tensor.dtype for tensor in checkpoint.values()}


def test_bench_and_opt_take_the_step(setups):
    model = setups("convolutional").exported.path
    assert "convolution_gradient" in harness.frit("bench", model, "--train", "--seconds=0").stdout
    assert "optimizer/exp_avg/net.0.weight" in harness.frit("opt", model, "--train").stdout


def test_inference_takes_a_precision_too(setups):
    model = setups("convolutional").exported.path
    assert "bf16[" in harness.frit("opt", model, "--precision=bf16").stdout
    assert "bf16[" not in harness.frit("opt", model).stdout
    checked = harness.frit("check", model, "--precision=bf16")
    assert checked.returncode == 0, checked.stderr
    refused = harness.frit("opt", model, "--precision=bf16", "--passes=Decomposer")
    assert "cannot go with --passes" in refused.stderr
    refused = harness.frit("opt", model, "--precision=bf16", "--disable_passes=MixedPrecision")
    assert "both enabled and disabled" in refused.stderr


def test_check_takes_the_step(setups):
    checked = harness.frit("check", setups("convolutional").exported.path, "--train")
    assert checked.returncode == 0 and "agrees: the executable" in checked.stderr, checked.stderr


def grouped(module):
    first, last = module.net[0], module.net[2]
    groups = [{"params": [last.weight]}, {"params": [first.bias, last.bias], "weight_decay": 0}]
    return torch.optim.AdamW(groups, lr=0.01, weight_decay=0.5)


def warm_cosine(step):
    return (step + 1) / 4 if step < 4 else 0.1 + 0.45 * (1 + math.cos(math.pi * (step - 4) / 16))


@pytest.mark.parametrize(
    ("flags", "make_optimizer", "options"),
    [
        ("--optimizer=sgd --lr=0.1", lambda m: torch.optim.SGD(m.parameters(), 0.1), {}),
        (
            "--optimizer=sgd --lr=0.1 --momentum=0.9 --nesterov --weight_decay=0.1 --clip_norm=0.5",
            lambda m: torch.optim.SGD(m.parameters(), 0.1, 0.9, weight_decay=0.1, nesterov=True),
            {"clip": 0.5},
        ),
        (
            "--optimizer=adam --lr=0.01 --weight_decay=0.1 --beta1=0.8 --beta2=0.9 --eps=1e-3",
            lambda m: torch.optim.Adam(m.parameters(), 0.01, (0.8, 0.9), 1e-3, 0.1),
            {},
        ),
        (
            "--lr=0.01 --accumulate=3 --clip_norm=0.3",
            lambda m: torch.optim.AdamW(m.parameters(), 0.01),
            {"accumulate": 3, "clip": 0.3},
        ),
        ("--lr=0.01 --weight_decay=0.5 --no_decay=*.bias --freeze=net.0.weight", grouped, {}),
        (
            "--lr=0.01 --warmup_steps=4 --schedule=cosine --min_lr=0.001",
            lambda m: torch.optim.AdamW(m.parameters(), 0.01),
            {"rate": warm_cosine},
        ),
    ],
)
def test_optimizers(setups, save, flags, make_optimizer, options):
    module, weights = setups("mlp").check(save, flags, make_optimizer, **options)
    for key, tensor in module.state_dict().items():
        harness.assert_close(weights[key], tensor, key)


def test_resuming_gives_the_same_bits(setups, save):
    setup = setups("dropout")
    flags = "--shuffle --seed=3 --accumulate=2 --warmup_steps=5 --freeze=net.0.bias"
    whole, _ = setup.train(save, f"{flags} --steps=9")
    unbroken = save.read_bytes()
    first, _ = setup.train(save, f"{flags} --steps=4")
    rest, _ = setup.train(save, f"{flags} --steps=9 --resume={save}")
    assert first + rest == whole
    assert save.read_bytes() == unbroken


def test_a_checkpoints_settings_hold_unless_others_are_given(setups, save):
    setup = setups("dropout")
    flags = "--optimizer=sgd --lr=0.03 --momentum=0.5 --shuffle --seed=3 --accumulate=2"
    flags += " --warmup_steps=7 --freeze=net.0.bias --clip_norm=0.2 --weight_decay=0.1"
    setup.train(save, f"{flags} --steps=9")
    unbroken = save.read_bytes()
    setup.train(save, f"{flags} --steps=3")
    setup.train(save, f"--steps=6 --resume={save}")
    _, before = setup.train(save, f"--steps=9 --resume={save}")
    assert save.read_bytes() == unbroken
    _, after = setup.train(save, f"--steps=10 --resume={save} --lr=0")
    assert torch.equal(after["net.0.weight"], before["net.0.weight"])


def test_a_file_with_a_custom_function_gets_a_warning(tmp_path):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

    class Model(torch.nn.Linear):
        def forward(self, x):
            return Reversed.apply(super().forward(x)).sum()

    model = harness.export(Model(2, 2), (torch.ones(1, 2),), tmp_path)
    data = harness.save_tensors(model.inputs(), tmp_path / "data.safetensors")
    result = harness.frit("train", model.path, f"--data={data}")
    assert re.search(r"training_test.py:\d+ suggests .* custom autograd.Function", result.stderr)


def test_the_data_gives_a_symbolic_length(tmp_path):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).square().mean()

    model, x = Model(4, 2), torch.randn(6, 9, 4)
    shapes = ({1: torch.export.Dim("length")},)
    program = torch.export.export(model, (torch.ones(3, 5, 4),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    data = harness.save_tensors({"x": x}, tmp_path / "data.safetensors")
    result = harness.frit("train", tmp_path / "model.pt2", f"--data={data}", "--lr=0")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses == pytest.approx([model(batch).item() for batch in x.split(3)], rel=1e-4)


def test_dropout_draws_anew_at_each_step(setups, save):
    losses, _ = setups("dropout").train(save, f"--lr=0 --steps={BATCHES + 1}")
    assert losses[0] != losses[BATCHES]


def test_shuffling_keeps_rows_together_and_visits_each_once(setups, save):
    ordered, _ = setups("mlp").train(save, "--lr=0")
    shuffled, _ = setups("mlp").train(save, f"--lr=0 --shuffle --steps={2 * BATCHES}")
    assert len({*ordered, *shuffled}) == 3 * BATCHES
    assert sum(shuffled[:BATCHES]) == pytest.approx(sum(ordered), rel=1e-5)
    assert sum(shuffled[BATCHES:]) == pytest.approx(sum(ordered), rel=1e-5)


def test_a_checkpoint_loads_through_weights(setups, save):
    setup = setups("mlp")
    module, _ = setup.check(save, "--lr=0.1", lambda m: torch.optim.AdamW(m.parameters(), 0.1), 3)
    (loss,) = setup.exported.run(f"--weights={save}").values()
    harness.assert_close(loss, module(*setup.batch(0)).detach())


def test_ctrl_c_saves_a_checkpoint_that_resumes(setups, save):
    command = [harness.FRIT, *setups("mlp").arguments(save), "--steps=1000000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    step = int(re.search(rb"interrupted after step (\d+)", errors)[1])
    losses, _ = setups("mlp").train(save, f"--steps={step + 1} --resume={save}")
    assert len(losses) == 1


@pytest.mark.parametrize(("flags", "kept_step"), [("--save_every=2", 2), ("", 3)])
def test_a_loss_that_is_not_finite_stops_the_run(setups, save, tmp_path, flags, kept_step):
    setup = setups("mlp")
    x = setup.x.clone()
    x[13] = math.nan
    data = harness.save_tensors({"x": x, "y": setup.y}, tmp_path / "bad.safetensors")
    result = harness.frit(*setup.arguments(save), f"--data={data}", *flags.split())
    assert result.returncode == 1
    assert re.search("step 4: .*the loss is not finite", result.stderr)
    kept = save.read_bytes()
    setup.train(save, f"--steps={kept_step}")
    assert save.read_bytes() == kept


def test_a_decomposed_file_gets_a_warning(setups):
    setup = setups("mlp")
    result = harness.frit("train", setup.exported.decomposed().path, f"--data={setup.data}")
    assert result.returncode == 0, result.stderr
    assert "erases detach and no_grad" in result.stderr


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda x, y: {"x": x}, "", "no tensor for the input 'y'"),
        (lambda x, y: {"x": x, "y": y[:8]}, "", "'y' has 2 batches, but 'x' has 5"),
        (lambda x, y: {"x": x, "y": y[:4]}, "", "'y' has 1 batches, but 'x' has 5"),
        (lambda x, y: {"x": x[:, :5], "y": y}, "", "'x' is f32[20,5]"),
        (lambda x, y: {"x": x, "y": y + 4}, "", "out of range"),
        (None, "--freeze=nothing.*", "no trainable parameter matches 'nothing.*'"),
        (None, "--momentum=0.9", "does not take --momentum"),
        (None, "--beta1=1", "beta1 must be"),
        (None, "--save=no/such/folder/file", "no/such/folder"),
    ],
)
def test_refusals(setups, save, tmp_path, change, flags, cause):
    setup = setups("mlp")
    data = tmp_path / "data.safetensors"
    more = [f"--data={harness.save_tensors(change(setup.x, setup.y), data)}"] if change else []
    result = harness.frit(*setup.arguments(save), *more, *flags.split())
    assert result.returncode == 1
    assert cause in result.stderr
    assert set(tmp_path.iterdir()) <= {data}


def test_resuming_with_another_optimizer_is_refused(setups, save):
    setups("mlp").train(save, "--steps=1")
    result = harness.frit(*setups("mlp").arguments(save), f"--resume={save}", "--optimizer=sgd")
    assert result.returncode == 1
    assert "optimizer options that wrote it" in result.stderr

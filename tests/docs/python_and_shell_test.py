"""Runs the docs' Python blocks and `frit` commands on small models, and parses their text IR."""

import collections
import contextlib
import copy
import re
import subprocess
from pathlib import Path

import frit
import onnx
import onnx.parser
import pytest
import safetensors.torch
import torch
import transformers

from tests import harness
from tests.docs.blocks import blocks_of

ROOT = Path.cwd()
PAGES = [Path("README.md"), *Path("docs").glob("*.md"), *Path("examples").glob("*/README.md")]
BLOCKS = blocks_of(sorted(PAGES))


def blocks(language):
    return {block.name: block for block in BLOCKS if block.language == language}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRIT_CACHE_DIR", str(tmp_path / "cache"))


# Python


@pytest.fixture
def run(request):
    """Runs the block that the test is named after, given the names that its page leaves open."""
    block = blocks("python")[request.node.name.removeprefix("test_")]

    def run(**names):
        exec(compile(block.located_code(), str(block.page), "exec"), names)
        return names

    return run


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x):
        return self.linear(x).relu()


class WithLoss(Net):
    def forward(self, x, y):
        return torch.nn.functional.cross_entropy(self.linear(x), y)


def batch(size=32):
    x = torch.randn(size, 4)
    return x, x[:, :3].argmax(1)


def write_onnx(name="x", other_inputs=""):
    """A model that negates its first input."""
    graph = f"model (float[32, 4] {name}{other_inputs}) => (float[32, 4] z) {{ z = Neg({name}) }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + graph)
    onnx.save(model, "model.onnx")


def succeed(*arguments):
    result = harness.frit(*arguments)
    assert result.returncode == 0, result.stderr


def assert_the_saved_model_gives(expected, inputs):
    succeed("run", "model.pt2", f"--inputs={inputs}", "--outputs=out.safetensors")
    (actual,) = safetensors.torch.load_file("out.safetensors").values()
    harness.assert_close(actual, expected.detach())


def test_readme(run):
    write_onnx()
    module, x = Net(), batch()[0]
    names = run(module=module, x=x)
    harness.assert_close(names["y"], -x)
    harness.assert_close(names["module"](x), module(x))


def test_python_compiling_a_model(run):
    write_onnx()
    module, x = Net(), batch()[0]
    names = run(module=module, x=x)
    (output,) = names["outputs"].values()
    for actual in names["y"], output:
        harness.assert_close(actual, module(x).detach())


def test_python_varying_shapes(run):
    module, x = Net(), batch()[0]
    names = run(module=module, x=x)
    assert names["model"].compilations == 1
    harness.assert_close(names["y"], module(x[:7]).detach())


def test_quantization_quantising_by_request(run):
    layers = {"stem": torch.nn.Conv2d(3, 8, 3), "head": torch.nn.Conv2d(8, 2, 1)}
    module = harness.Function(torch.nn.Sequential(collections.OrderedDict(layers)))
    examples = torch.randn(4, 3, 8, 8)
    model = run(program=torch.export.export(module, (examples,)), examples=examples)["model"]
    assert 0 < (model(examples) - module(examples)).abs().max() < 0.05


def test_generation(run):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=50)
    inputs = {"input_ids": torch.tensor([[3, 4, 5]])}
    names = run(model=transformers.GPT2LMHeadModel(config), inputs=inputs)
    assert torch.equal(names["tokens"], names["again"].generate(**inputs, max_new_tokens=20))


def test_python_entry_points(run):
    first, second, x = Net(), torch.nn.Linear(3, 2), batch()[0]
    prefill, decode = torch.export.export(first, (x,)), torch.export.export(second, (x[:, :3],))
    y = run(prefill=prefill, decode=decode, x=x)["y"]
    harness.assert_close(y, second(first(x)).detach())


def test_python_torch_compile(run):
    module, x = Net(), batch()[0]
    (expected,) = torch.autograd.grad(module(x).sum(), module.linear.weight)
    run(module=module, x=x)
    harness.assert_close(module.linear.weight.grad, expected)


def test_python_training_steps(run):
    module, batches = WithLoss(), [batch(), batch()]
    eager = copy.deepcopy(module)
    optimizer = torch.optim.AdamW(eager.parameters(), lr=1e-3)
    for x, y in batches:
        optimizer.zero_grad()
        eager(x, y).backward()
        optimizer.step()
    run(module=module, batches=batches)
    harness.assert_close(module.linear.weight, eager.linear.weight)
    assert frit.Trainer(module, resume="checkpoint.safetensors").steps == 2


def test_importing(run):
    model, x = Net(), batch()[0]
    run(model=model, x=x)
    assert_the_saved_model_gives(model(x), "in.safetensors")


def test_importing_dynamic_shapes(run):
    model, x = Net(), batch(5)[0]
    compiled = frit.compile(run(model=model, x=batch()[0])["program"])
    harness.assert_close(compiled(x), model(x).detach())
    with pytest.raises(frit.Error, match="64"):
        compiled(batch(65)[0])


def test_pretrained_your_own_model(run):
    model, x = Net(), batch()[0]
    run(model=model, inputs={"x": x})
    assert_the_saved_model_gives(model(x), "inputs.safetensors")


def test_onnx(run):
    write_onnx("input_ids")
    ids = batch()[0]
    harness.assert_close(run(ids=ids)["outputs"]["z"], -ids)


def test_training(run):
    images, labels = batch(64)
    model = run(net=torch.nn.Linear(4, 3), images=images, labels=labels)["model"]
    before = model(images, labels)
    (command,) = blocks("sh")["training"].commands()
    succeed(*command[1:])
    exec(blocks("python")["training_checkpoints"].code, {"model": model})
    assert model(images, labels) < before / 2


def small_classifier():
    sizes = {"dim": 16, "hidden_dim": 32, "n_layers": 1, "n_heads": 2, "vocab_size": 50}
    config = transformers.DistilBertConfig(
        dropout=0, attention_dropout=0, seq_classif_dropout=0, **sizes
    )
    return transformers.DistilBertForSequenceClassification(config)


def texts(length):
    return {"input_ids": torch.randint(50, (4, length)), "labels": torch.randint(2, (4,))}


def test_fine_tuning(run):
    model, held_out = small_classifier(), texts(5)
    before = model(**held_out).loss.item()
    names = run(model=model, batches=[texts(5), texts(5)], held_out=held_out)
    assert names["logits"].shape == (4, 2)
    assert before != names["held_out_loss"] == pytest.approx(model(**held_out).loss.item())


def test_fine_tuning_frozen_weights(run):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.LlamaConfig(num_attention_heads=2, use_cache=False, **sizes)
    ids = texts(6)["input_ids"]
    batches = 3 * [{"input_ids": ids, "labels": ids}]
    first, second, third = run(base=transformers.LlamaForCausalLM(config), batches=batches)[
        "losses"
    ]
    assert first > second > third


def assert_follows_transformers(run):
    model, data = small_classifier(), texts(5)
    examples = [{name: x[row] for name, x in data.items()} for row in range(4)]
    arguments = transformers.TrainingArguments(
        per_device_train_batch_size=2, learning_rate=0.5, optim="sgd", use_cpu=True
    )
    eager = copy.deepcopy(model)
    transformers.Trainer(eager, arguments, train_dataset=examples).train()
    run(model=model, arguments=arguments, examples=examples)
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_fine_tuning_hugging_face_s_trainer(run):
    assert_follows_transformers(run)


def test_fine_tuning_with_frit_s_whole_step(run):
    assert_follows_transformers(run)


# The Python blocks that have no test named after them.
COVERED_OTHERWISE = {
    "cuda": "//tests/cuda/pytorch:emulated_test runs it",
    "training_checkpoints": "test_training runs it",
    "importing_decoders": "//tests/models:architectures_test runs it",
    "deploying_from_another_bazel_workspace": "it is Starlark, as in examples/consumer",
}


def test_each_block_has_a_test():
    tested = {name.removeprefix("test_") for name in globals() if name.startswith("test_")}
    assert set(blocks("python")) - tested == set(COVERED_OTHERWISE)
    # Code under any other tag, such as c++ or bash, would escape the tests. .ci/packages builds
    # with CMake as the docs do.
    assert {block.language for block in BLOCKS} <= {"", "cmake", "cpp", "frit", "python", "sh"}


def test_the_text_ir_parses():
    # //tests:pass_reference_test runs those of passes.md, where some constants are left out.
    examples = [block for block in blocks("frit").values() if block.page.name != "passes.md"]
    assert examples
    for block in examples:
        Path(f"{block.name}.frit").write_text(block.located_code())
        succeed("opt", f"{block.name}.frit", "--passes=EmptyPass")


# Shell. references.py checks the commands that are not Frit's own.

FRITS = {
    ("frit",): harness.FRIT,
    ("bazel-bin/tools/frit",): harness.FRIT,
    ("./bazelw", "run", "//examples/extension:frit", "--"): ROOT / "examples/extension/frit",
}


def frit_commands(block):
    """Leaves out those that load a plugin of the reader's own. .ci/packages runs a real one."""
    return [
        [binary, *words[len(start) :]]
        for words in block.commands()
        for start, binary in FRITS.items()
        if tuple(words[: len(start)]) == start and not any(w.startswith("--plugin") for w in words)
    ]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The files that the commands read."""
    folder = tmp_path_factory.mktemp("stand_ins")
    with contextlib.chdir(folder):
        x, y = batch()
        torch.export.save(torch.export.export(WithLoss(), (x, y)), "model.pt2")
        for name in "in", "inputs", "data":
            safetensors.torch.save_file({"x": x, "y": y}, f"{name}.safetensors")
        write_onnx(other_inputs=", int64[32] y")
        Path("still_wrong.sh").write_text('#!/bin/sh\n! grep -q linear "$1"\n')
        Path("still_wrong.sh").chmod(0o755)
        Path("examples").symlink_to(ROOT / "examples")
    return folder


@pytest.mark.parametrize("name", [name for name, b in blocks("sh").items() if frit_commands(b)])
def test_a_shell_block_runs(name, stand_ins):
    for path in stand_ins.iterdir():
        Path(path.name).symlink_to(path)
    commands = frit_commands(blocks("sh")[name])
    if name == "cuda":
        if "cuda" not in frit.targets():
            pytest.skip("Frit was built without a CUDA toolkit")
        # Only this one needs a GPU.
        assert commands.pop()[1:] == ["run", "model.fritx"]
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if command[1] == "reduce" and not any(word.startswith("--script") for word in command[1:]):
            assert "finds no fault" in result.stderr, result.stderr
        else:
            assert result.returncode == 0, f"{command}: {result.stderr}"
            outputs = re.findall(r"--(?:outputs?|save|\w+_dir)=(\S+)", " ".join(command[1:]))
            assert all(Path(output).exists() for output in outputs)

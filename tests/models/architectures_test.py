"""Small networks of each common family, with random weights."""

import functools
import re
from pathlib import Path

import pytest
import torch
import transformers
from torchvision import models

from tests import harness

VOCABULARY = 50


class Keywords(torch.nn.Module):
    """Calls a transformers model with its inputs by name."""

    def __init__(self, model, *names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)


def tokens(length=7):
    return torch.randint(VOCABULARY, (2, length))


def padding_mask():
    return (torch.arange(7) < torch.tensor([[7], [4]])).long()


def resnet():
    block = models.resnet.BasicBlock
    shortcut = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 1, 2), torch.nn.BatchNorm2d(16))
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 7, 2, 3, bias=False),
        torch.nn.BatchNorm2d(8),
        torch.nn.ReLU(inplace=True),
        torch.nn.MaxPool2d(3, 2, 1),
        block(8, 8),
        block(8, 16, 2, shortcut),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(16, 10),
    )
    return model, (torch.randn(2, 3, 33, 32),)


def mobilenet():
    config = functools.partial(models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [config(8, 3, 16, 8, False, "RE", 1), config(8, 5, 24, 16, True, "HS", 2)]
    return models.MobileNetV3(blocks, 16, num_classes=10), (torch.randn(2, 3, 20, 20),)


def vit():
    return models.VisionTransformer(16, 4, 1, 2, 16, 32, num_classes=10), (
        torch.randn(2, 3, 16, 16),
    )


def bert():
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    model = Keywords(transformers.BertModel(config), "input_ids", "attention_mask")
    return model, (tokens(), padding_mask())


def gpt2():
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=16, n_layer=1, n_head=2)
    # PyTorch fails to decompose this model's fused attention at a batch size above 1.
    config._attn_implementation = "eager"
    model = transformers.GPT2LMHeadModel(config)
    return Keywords(model, "input_ids", use_cache=False), (tokens(),)


def llama():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)
    return Keywords(model, "input_ids", use_cache=False), (tokens(),)


def t5():
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    )
    names = "input_ids", "attention_mask", "decoder_input_ids"
    model = Keywords(transformers.T5ForConditionalGeneration(config), *names, use_cache=False)
    return model, (tokens(), padding_mask(), tokens(5))


def randomized(model):
    """Initial weights hold zeros and ones, which would hide a dropped bias or scale."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
        for name, buffer in model.named_buffers():
            if "running" in name:
                buffer.uniform_(0.5, 1.5)
    return model.eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(build):
        torch.manual_seed(0)
        model, example = build()
        return harness.export(randomized(model), example, tmp_path_factory.mktemp(build.__name__))

    return export


@pytest.mark.parametrize("build", [resnet, mobilenet, vit, bert, gpt2, llama, t5])
def test_matches_eager_as_exported_and_decomposed(build, exported):
    exported(build).check()
    exported(build).decomposed().check()


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.ModuleList(
            [
                nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
                nn.LSTM(4, 5, bias=False, proj_size=3),
                nn.GRU(4, 5, 2),
                nn.RNN(4, 5, bidirectional=True),
                nn.RNN(4, 5, nonlinearity="relu"),
            ]
        )
        self.cells = nn.ModuleList([nn.LSTMCell(4, 4), nn.GRUCell(4, 4), nn.RNNCell(4, 4)])

    def forward(self, x):
        states = (x[1], x[2]), x[1], x[2]
        steps = [cell(x[0], state) for cell, state in zip(self.cells, states, strict=True)]
        return [layer(x) for layer in self.layers], steps


def test_recurrent_layers(tmp_path):
    harness.export(Recurrent().eval(), (torch.randn(3, 2, 4),), tmp_path).check()


def test_summaries_and_fetches_know_the_models_own_keys(exported):
    model = exported(bert)
    assert (
        "(pooler_output): f32[2,16]"
        in harness.frit("run", model.path, "--target=interpreter").stdout
    )
    fetched = model.run("--target=interpreter", "--fetch=pooler_output")
    harness.assert_close(fetched["pooler_output"], list(model.expected().values())[1])


def test_a_decoder_takes_any_batch_and_length(tmp_path):
    model, example = llama()
    shapes = (({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},),)
    model = harness.export(randomized(model), example, tmp_path, dynamic_shapes=shapes)
    for shape in [(3, 11), (1, 4)]:
        model.check(arguments=(torch.randint(VOCABULARY, shape),))


@pytest.mark.parametrize("build", [gpt2, llama])
def test_the_manuals_cached_decoder_generates_step_by_step(build, tmp_path):
    manual = Path("docs/importing.md").read_text()
    names = {"torch": torch, "transformers": transformers}
    exec(re.search(r"class CachedDecoder.*?(?=```)", manual, re.DOTALL)[0], names)
    whole, (ids,) = build()
    with torch.no_grad():
        expected = randomized(whole)(ids).logits
    example = ids[:, :1], torch.tensor(0), [torch.zeros(2, 2, 9, 8)], [torch.zeros(2, 2, 9, 8)]
    model = harness.export(names["CachedDecoder"](whole.model), example, tmp_path)
    (logits,) = model.program.graph_signature.user_outputs
    for target in harness.TARGETS:
        inputs = model.inputs()
        for step in range(3):
            inputs |= {"input_ids": ids[:, step, None], "position": torch.tensor(step)}
            outputs = model.run(f"--target={target}", inputs=inputs)
            harness.assert_close(outputs.pop(logits)[:, 0], expected[:, step])
            inputs |= outputs


FLIPPED_FLAGS = [
    "--cinn_use_op_fusion=false",
    "--cinn_use_custom_call=false",
    "--cinn_custom_call_deny_ops=matmul",
    "--cinn_custom_call_deny_ops=conv2d",
    "--cinn_use_fill_constant_folding=false",
    "--cinn_use_common_subexpression_elimination=false",
    "--cinn_use_dense_merge_pass=false",
    "--use_reduce_split_pass=false",
    "--cinn_check_fusion_accuracy_pass=true",
    "--disable_passes=ConstantFolding",
]


@pytest.mark.parametrize("pipeline", ["training", "inference"])
@pytest.mark.parametrize("build", [resnet, bert, gpt2])
def test_no_flag_changes_the_results(build, pipeline, exported):
    exported(build).check(f"--pipeline={pipeline}")
    for flag in FLIPPED_FLAGS:
        exported(build).check(f"--pipeline={pipeline}", flag)

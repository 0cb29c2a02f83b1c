"""frit.transformers, against transformers' own results, on small models with random weights."""

import copy
import functools
import pickle
import subprocess

import frit
import frit.transformers
import pytest
import torch
import transformers

SIZES = {"vocab_size": 300, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SIZES | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
WHISPER = SIZES | {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 20, "init_std": 0.3}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
CONFIGS = {
    "LlamaForCausalLM": DECODER | {"tie_word_embeddings": True},
    "MistralForCausalLM": DECODER | {"sliding_window": 6, "num_hidden_layers": 1},
    "GPT2LMHeadModel": SIZES
    | {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 40, "initializer_range": 0.2},
    "T5ForConditionalGeneration": SIZES
    | {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
        "initializer_factor": 3.0,
    },
    "WhisperForConditionalGeneration": WHISPER
    | {"decoder_start_token_id": 1, "begin_suppress_tokens": None},
}
LLAMA = "LlamaForCausalLM"


def build(name):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**CONFIGS[name])).eval()


@functools.cache
def pair(name):
    return (model := build(name)), frit.transformers.compile(model)


def tokens(batch, length):
    return torch.randint(3, 300, (batch, length))


def prompt(name, batch, length):
    if name.startswith("Whisper"):
        return {"input_features": torch.randn(batch, 8, 40)}
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, : length // 2] = 0
    return {"input_ids": tokens(batch, length) * mask, "attention_mask": mask}


def expect_same_tokens(name, inputs, **settings):
    results = []
    for model in pair(name):
        torch.manual_seed(1)
        results.append(model.generate(**inputs, **{"max_new_tokens": 12} | settings))
    assert torch.equal(*results)
    return results[0]


@pytest.mark.parametrize("name", CONFIGS)
def test_greedy_tokens_batches_and_beams_are_transformers_own(name):
    for batch, length in ((1, 7), (1, 1), (3, 9)):
        made = expect_same_tokens(name, prompt(name, batch, length))
    assert made[:, -12:].unique().numel() > 3
    expect_same_tokens(name, prompt(name, 2, 5), num_beams=3)


def test_sampling_stopping_and_streaming():
    inputs = prompt(LLAMA, 1, 6)
    expect_same_tokens(LLAMA, inputs, do_sample=True, top_p=0.9, num_return_sequences=2)
    expect_same_tokens(LLAMA, inputs, use_cache=False)
    expect_same_tokens(
        LLAMA, {"input_ids": inputs["input_ids"].repeat(1, 3)}, prompt_lookup_num_tokens=3
    )
    whole = expect_same_tokens(LLAMA, inputs)
    assert expect_same_tokens(LLAMA, inputs, eos_token_id=int(whole[0, 8])).size(1) <= 9

    class Streamer(list):
        put = list.append

        def end(self):
            pass

    pair(LLAMA)[1].generate(**inputs, max_new_tokens=12, streamer=(streamer := Streamer()))
    assert torch.equal(torch.cat([piece.flatten() for piece in streamer]), whole[0])


def test_a_long_prompt_goes_in_pieces_and_the_cache_grows():
    model, fast = pair(LLAMA)
    ids = tokens(1, 765)
    torch.testing.assert_close(fast(ids).logits, model(ids).logits, atol=1e-3, rtol=0)
    expect_same_tokens(LLAMA, {"input_ids": ids}, min_new_tokens=12)


def test_the_cache_is_written_in_place_and_can_be_copied_or_come_from_transformers():
    model, fast = pair(LLAMA)
    ids = tokens(1, 9)
    expected = model(ids).logits[:, -1]
    own = fast(ids[:, :-1]).past_key_values
    address = own.layers[0].keys.data_ptr()
    for cache in (copy.deepcopy(own), own, model(ids[:, :-1]).past_key_values):
        torch.testing.assert_close(
            fast(ids[:, -1:], past_key_values=cache).logits[:, 0], expected, atol=1e-4, rtol=0
        )
    assert own.layers[0].keys.data_ptr() == address and own.get_seq_length() == 9


def test_a_cache_that_is_reset_forgets_its_source():
    model, fast = pair("T5ForConditionalGeneration")
    start, source = {"decoder_input_ids": tokens(1, 2)}, tokens(1, 6)
    cache = fast(tokens(1, 6), **start).past_key_values
    cache.reset()
    torch.testing.assert_close(
        fast(source, **start, past_key_values=cache).logits,
        model(source, **start).logits,
        atol=1e-2,
        rtol=0,
    )


def test_a_copy_has_its_own_settings():
    twin = copy.deepcopy(pair(LLAMA)[1])
    twin.generation_config.max_new_tokens = 2
    assert twin.generate(tokens(1, 3)).size(1) == 5


def test_one_file_serves_python_and_the_runtime_alone(tmp_path):
    model, fast = pair(LLAMA)
    fast.save(path := tmp_path / "model.fritx")
    weights = sum(weight.nbytes for weight in model.parameters())
    assert path.stat().st_size < 2 * weights + 400_000
    ids = tokens(1, 5)
    expected = model.generate(ids, max_new_tokens=8)
    with torch.device("meta"):
        skeleton = build(LLAMA)
    assert torch.equal(
        frit.transformers.load(path, skeleton).generate(ids, max_new_tokens=8), expected
    )
    printed = subprocess.check_output(
        ["examples/generate/greedy", path, "8", *map(str, ids[0].tolist())]
    )
    assert list(map(int, printed.split())) == expected[0, 5:].tolist()
    skeleton.lm_head = torch.nn.Linear(64, 100)
    with pytest.raises(frit.Error, match="300 tokens, not of 100"):
        frit.transformers.load(path, skeleton)(ids)
    with pytest.raises(frit.Error, match="was not compiled from"):
        frit.transformers.load(path, build("T5ForConditionalGeneration"))


@pytest.mark.parametrize(
    ("how", "bound"), [("int8", 0.05), ("int4", 0.5), ("bf16", 0.1), ("torchao", 1e-4)]
)
def test_narrow_weights(how, bound):
    model, ids = build(LLAMA), tokens(2, 11)
    if how == "torchao":
        from torchao import quantization

        quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    expected = model(ids).logits
    fast = frit.transformers.compile(
        model.bfloat16() if how == "bf16" else model, how if "int" in how else None
    )
    first = fast(ids[:, :-1])
    logits = torch.cat(
        [first.logits, fast(ids[:, -1:], past_key_values=first.past_key_values).logits], 1
    )
    assert 0 < (logits - expected).norm() / expected.norm() < bound


def test_what_it_cannot_do_is_refused():
    model, fast = pair("GPT2LMHeadModel")
    with pytest.raises(frit.UnsupportedError, match="output_attentions"):
        fast(tokens(1, 3), output_attentions=True)
    with pytest.raises(frit.UnsupportedError, match="labels"):
        fast(tokens(1, 3), labels=tokens(1, 3))
    for ids in (tokens(1, 41), tokens(1, 3) + 300):
        with pytest.raises(frit.Error, match="index"):
            fast(ids)
    with pytest.raises(frit.Error, match="not 'int3'"):
        frit.transformers.compile(model, "int3")
    with pytest.raises(frit.UnsupportedError, match="is_causal"):
        fast(tokens(1, 3), is_causal=False)
    with pytest.raises(frit.UnsupportedError, match="several texts"):
        fast(tokens(1, 4), position_ids=torch.tensor([[0, 1, 0, 1]]), use_cache=False)
    with pytest.raises(frit.Error, match="must be integers"):
        fast(torch.rand(1, 3))
    for call in (fast.state_dict, lambda: pickle.dumps(fast)):
        with pytest.raises(frit.UnsupportedError, match="save"):
            call()
    with pytest.raises(TypeError, match="can generate"):
        frit.transformers.compile(model.transformer)

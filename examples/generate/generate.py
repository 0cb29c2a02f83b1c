"""Generates text with a pretrained decoder and a key-value cache. It compiles once."""

import argparse
import sys
import time
from collections.abc import Iterator

import frit
import torch
import transformers


class CachedDecoder(torch.nn.Module):
    """One token's step. The cache is in buffers, so it stays in the compiled model."""

    def __init__(self, model: transformers.PreTrainedModel, capacity: int) -> None:
        super().__init__()
        self.model, self.capacity, config = model, capacity, model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        for layer in range(config.num_hidden_layers):
            for name in ("keys", "values"):
                self.register_buffer(f"{name}_{layer}", torch.zeros(1, heads, capacity, width))

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        cache = transformers.StaticCache(self.model.config, max_cache_len=self.capacity)
        for index, layer in enumerate(cache.layers):
            keys, values = self.get_buffer(f"keys_{index}"), self.get_buffer(f"values_{index}")
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values, layer.cumulative_length = keys, values, position.clone()
        logits = self.model(
            input_ids=token.view(1, 1), past_key_values=cache, use_cache=True
        ).logits
        return logits.argmax()


def greedy_tokens(step: frit.Model, prompt: list[int], count: int) -> Iterator[int]:
    for position, token in enumerate(prompt[:-1]):
        step(token, position)
    token = prompt[-1]
    for position in range(len(prompt) - 1, len(prompt) - 1 + count):
        token = int(step(token, position))
        yield token


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to make a program fast is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--check", action="store_true", help="compare with transformers' tokens")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    prompt = tokenizer.encode(arguments.prompt)
    if not prompt or arguments.tokens < 1:
        parser.error("it needs a prompt, and at least one token to generate")

    decoder = CachedDecoder(model.eval(), len(prompt) + arguments.tokens)
    step = frit.compile(torch.export.export(decoder, (torch.tensor(0), torch.tensor(0))))
    start = time.perf_counter()
    tokens = list(greedy_tokens(step, prompt, arguments.tokens))
    milliseconds = 1e3 * (time.perf_counter() - start) / (len(prompt) - 1 + len(tokens))
    print(tokenizer.decode(prompt + tokens))
    print(f"{milliseconds:.1f} ms a token, after {step.compilations} compilation", file=sys.stderr)
    if not arguments.check:
        return 0
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=len(tokens), do_sample=False)
    # transformers stops at the end of a text.
    wanted = expected[0, len(prompt) :].tolist()
    matches = tokens[: len(wanted)] == wanted
    print("transformers gives", "the same tokens" if matches else "OTHER TOKENS", file=sys.stderr)
    return 0 if matches else 1


if __name__ == "__main__":
    sys.exit(main())

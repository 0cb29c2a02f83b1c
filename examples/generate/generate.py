"""Generates text with a pretrained decoder, through transformers' own `generate`."""

import argparse
import sys
import time

import frit.transformers
import torch
import transformers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to make a program fast is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--quantize", choices=["int8", "int4"])
    parser.add_argument("--save", help="a .fritx file to write, for greedy.cc")
    parser.add_argument("--check", action="store_true", help="compare with transformers' tokens")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    prompt = tokenizer(arguments.prompt, return_tensors="pt")
    if prompt.input_ids.numel() == 0 or arguments.tokens < 1:
        parser.error("it needs a prompt, and at least one token to generate")

    fast = frit.transformers.compile(model, arguments.quantize)
    if arguments.save:
        fast.save(arguments.save)
    settings = {"max_new_tokens": arguments.tokens, "do_sample": False}
    start = time.perf_counter()
    tokens = fast.generate(**prompt, **settings, streamer=transformers.TextStreamer(tokenizer))
    count = tokens.size(1) - prompt.input_ids.size(1)
    print(f"{1e3 * (time.perf_counter() - start) / count:.1f} ms a token", file=sys.stderr)
    if not arguments.check:
        return 0
    matches = torch.equal(tokens, model.generate(**prompt, **settings))
    print("transformers gives", "the same tokens" if matches else "OTHER TOKENS", file=sys.stderr)
    return 0 if matches else 1


if __name__ == "__main__":
    sys.exit(main())

"""Each contender's language model, behind the same two calls."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from benchmarks.quantized import language_models

CAPACITY = 1536


class Decoder(Protocol):
    def feed(self, tokens: list[int]) -> None:
        """Adds the tokens to the cache, and computes the last one's logits."""

    def rewind(self, length: int) -> None: ...


class Frit:
    def __init__(self, name: str, path: Path, threads: int) -> None:
        import frit.transformers
        import transformers

        skeleton = language_models.load(name, has_weights=False)
        self.model = frit.transformers.load(path, skeleton, threads=threads)
        self.model.generation_config.eos_token_id = None
        self.cache = transformers.DynamicCache()

    def feed(self, tokens: list[int]) -> None:
        self.model(torch.tensor([tokens]), past_key_values=self.cache, logits_to_keep=1)

    def rewind(self, length: int) -> None:
        if (excess := self.cache.get_seq_length() - length) > 0:
            self.cache.crop(-excess)

    def logits(self, tokens: list[int]) -> Any:
        return self.model(torch.tensor([tokens])).logits[0]

    def generate(self, tokens: list[int], count: int) -> None:
        """`tokens` are those in the cache and one more."""
        ids = torch.tensor([tokens])
        self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            past_key_values=self.cache,
            do_sample=False,
            max_new_tokens=count,
        )


class LlamaCpp:
    """Through its C interface."""

    def __init__(self, path: Path, threads: int, flash_attention: bool) -> None:
        import llama_cpp

        self.api = llama_cpp
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = CAPACITY, int(flash_attention)
        settings.n_threads = settings.n_threads_batch = threads
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def feed(self, tokens: list[int]) -> None:
        array = (self.api.llama_token * len(tokens))(*tokens)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        self.last_logits = self.api.llama_get_logits_ith(self.context, -1)

    def rewind(self, length: int) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, length, -1)

    def logits(self, tokens: list[int]) -> Any:
        self.rewind(0)
        rows = []
        for token in tokens:
            self.feed([token])
            rows.append(np.ctypeslib.as_array(self.last_logits, (self.vocabulary,)).copy())
        return torch.from_numpy(np.stack(rows))


class GenAi:
    def __init__(self, path: Path, threads: int) -> None:
        import json

        import onnxruntime_genai as genai

        config = genai.Config(str(path))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        settings = genai.GeneratorParams(self.model)
        settings.set_search_options(max_length=CAPACITY)
        self.generator = genai.Generator(self.model, settings)

    def feed(self, tokens: list[int]) -> None:
        self.generator.append_tokens(np.array(tokens, np.int32))

    def rewind(self, length: int) -> None:
        if self.generator.token_count() > length:
            self.generator.rewind_to(length)

"""The compiled entry points, behind the `forward` that transformers' `generate` calls."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutputWithPast, Seq2SeqLMOutput

from frit import _arrays
from frit._generation.cache import Format, layers_of, make_room
from frit._generation.entries import tensors_of
from frit._native import Error, UnsupportedError
from frit._runner import Runner

# A longer prompt goes in pieces, which bounds the memory of a step and costs no speed.
_MOST_TOKENS = 512


def _refuse(others: dict[str, Any]) -> None:
    for name, value in others.items():
        is_off = value is None or (value is False and name.startswith("output_"))
        if not is_off and name != "return_dict":
            raise UnsupportedError(f"the compiled model does not take {name}")


def _matrix(name: str, value: Tensor | None) -> Tensor:
    if not isinstance(value, Tensor) or value.dim() != 2 or value.numel() == 0:
        given = tuple(value.shape) if isinstance(value, Tensor) else value
        raise Error(f"{name} must be a tensor of [batch, length] with some elements, not {given}")
    if value.is_floating_point():
        raise Error(f"{name} must be integers, not {value.dtype}")
    return value.long()


class Entries:
    def __init__(self, runner: Runner, vocabulary: int | None) -> None:
        if "step" not in runner.entries:
            raise Error("the file has no entry 'step', so frit.transformers did not write it")
        self.runner, self._vocabulary = runner, vocabulary
        self._step = runner.entries["step"]
        self._formats = [
            Format(getattr(torch, _arrays.DTYPE_NAMES[dtype]), shape[1], shape[3])
            for name, dtype, shape in runner.input_hints(self._step)
            if name.startswith("cache_")
        ]

    def encode(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        input_features: Tensor | None = None,
        **others: Any,
    ) -> BaseModelOutput:
        _refuse(others)
        if "encoder_mask" in self._step.signature.names:
            ids = _matrix("input_ids", input_ids)
            inputs = [
                ids,
                torch.ones_like(ids) if attention_mask is None else attention_mask.long(),
            ]
        elif input_features is None:
            raise Error("input_features is missing")
        else:
            inputs = [input_features.float()]
        return BaseModelOutput(self._run("encode", inputs)[0])

    def decoder_only(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **others: Any,
    ) -> CausalLMOutputWithPast:
        _refuse(others)
        # With neither of these, transformers takes a position that does not follow as a new text.
        may_be_packed = attention_mask is None and past_key_values is None
        if may_be_packed and position_ids is not None and (position_ids.diff() != 1).any():
            raise UnsupportedError("several texts in one row are not supported; use a batch")
        cache = DynamicCache() if past_key_values is None else past_key_values
        logits: Any = self._advance(
            cache, _matrix("input_ids", input_ids), attention_mask, position_ids, logits_to_keep, []
        )
        return CausalLMOutputWithPast(
            logits=logits, past_key_values=None if use_cache is False else cache
        )

    def encoder_decoder(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        decoder_position_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        past_key_values: EncoderDecoderCache | None = None,
        use_cache: bool | None = None,
        input_features: Tensor | None = None,
        **others: Any,
    ) -> Seq2SeqLMOutput:
        _refuse(others)
        if encoder_outputs is None:
            encoder_outputs = self.encode(input_ids, attention_mask, input_features)
        encoded = encoder_outputs[0].float()
        cache = past_key_values
        if cache is None:
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        if not isinstance(cache, EncoderDecoderCache):
            raise Error(f"the cache must be an EncoderDecoderCache, not a {type(cache).__name__}")
        source = [encoded]
        if "encoder_mask" in self._step.signature.names:
            source.append(
                torch.ones(encoded.shape[:2], dtype=torch.long)
                if attention_mask is None
                else attention_mask.long()
            )
        if cache.cross_attention_cache.get_seq_length() == 0 or not all(cache.is_updated.values()):
            cross = self._run("project", [encoded])
            cache.cross_attention_cache = DynamicCache(
                list(zip(cross[::2], cross[1::2], strict=True))
            )
            cache.is_updated = dict.fromkeys(range(len(cross) // 2), True)
        source += [x.to(self._formats[0].dtype) for x in tensors_of(cache.cross_attention_cache)]
        ids = _matrix("decoder_input_ids", decoder_input_ids)
        logits: Any = self._advance(
            cache.self_attention_cache, ids, decoder_attention_mask, decoder_position_ids, 0, source
        )
        return Seq2SeqLMOutput(
            logits=logits,
            past_key_values=None if use_cache is False else cache,
            encoder_last_hidden_state=encoded,
        )

    def _run(self, name: str, inputs: list[Tensor]) -> list[Any]:
        return self.runner.update(self.runner.entries[name], inputs, ())

    def _advance(
        self,
        cache: Cache,
        ids: Tensor,
        mask: Tensor | None,
        positions: Tensor | None,
        kept: int | Tensor,
        source: list[Tensor],
    ) -> Tensor:
        """Adds the tokens to the cache, and returns the logits that `kept` picks."""
        batch, tokens = ids.shape
        layers = layers_of(cache, self._formats, batch)
        past = layers[0].get_seq_length()
        if mask is not None and mask.shape != (batch, past + tokens):
            raise Error(
                f"the attention mask must be [{batch}, {past + tokens}], not {list(mask.shape)}"
            )
        # A step leaves the processor's caches cold, and NumPy has far less code to fetch again.
        shown = np.zeros((batch, make_room(layers, batch, past + tokens)), np.int64)
        shown[:, : past + tokens] = 1 if mask is None else mask.long().numpy()
        places = np.empty((batch, tokens), np.int64)
        places[:] = np.arange(past, past + tokens) if positions is None else positions.numpy()
        buffers = [buffer for layer in layers for buffer in layer.buffers]
        first_kept = 0 if isinstance(kept, Tensor) or kept == 0 else max(tokens - kept, 0)

        pieces = -(-tokens // _MOST_TOKENS)
        logits = []
        for piece in range(pieces):
            start, end = tokens * piece // pieces, tokens * (piece + 1) // pieces
            # A piece gives its last token's logits even if they are not wanted.
            rows = np.arange(min(max(first_kept, start), end - 1) - start, end - start)
            own = [ids if pieces == 1 else ids[:, start:end], places[:, start:end]]
            inputs = [*own, shown, np.array(past + start), rows, *buffers, *source]
            outputs = self.runner.update(self._step, inputs, buffers)
            if end > first_kept:
                logits.append(outputs[0])
        if self._vocabulary not in (None, words := logits[0].size(-1)):
            raise Error(
                f"the file was compiled from a model of {words} tokens, not of {self._vocabulary}"
            )
        for layer in layers:
            layer.lengths = [past + tokens, past + tokens]
        joined: Tensor = logits[0] if len(logits) == 1 else torch.cat(logits, 1)
        return joined[:, kept] if isinstance(kept, Tensor) else joined

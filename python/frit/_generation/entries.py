"""A model's entry points as modules of plain tensors. docs/generation.md lists their inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

_library = torch.library.Library("frit", "FRAGMENT")
_library.define(
    "attend_to_cache(Tensor query, Tensor key, Tensor value, Tensor key_length, Tensor? attn_mask, "
    "float? scale, bool enable_gqa) -> Tensor"
)


def _attend_to_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_length: Tensor,
    mask: Tensor,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    key, value, mask = key[..., :key_length, :], value[..., :key_length, :], mask[..., :key_length]
    result = F.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=enable_gqa
    )
    return result.contiguous()


def _trace_attention(query: Tensor, _key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:-1], value.size(-1)))


_library.impl("attend_to_cache", _attend_to_cache, "CPU")
torch.library.register_fake("frit::attend_to_cache", _trace_attention, lib=_library)


class _UpToLength(TorchFunctionMode):
    """Has attention to the cache stop at the positions in use. The model's mask hides the rest."""

    def __init__(self, capacity: Any, length: Tensor) -> None:
        # A symbolic size is known by its name, since comparing it would add a guard.
        self._capacity, self._length = str(capacity), length

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if (
            func is F.scaled_dot_product_attention
            and len(args) == 3
            and str(args[1].size(-2)) == self._capacity
            and options.get("attn_mask") is not None
            and not options.get("dropout_p")
            and not options.get("is_causal")
        ):
            settings = (
                options["attn_mask"],
                options.get("scale"),
                options.get("enable_gqa", False),
            )
            return torch.ops.frit.attend_to_cache(*args, self._length, *settings)
        return func(*args, **options)


class _LayerWithRoom(DynamicLayer):  # type: ignore[misc, no-untyped-call, unused-ignore]
    """Shows the model all of its room, as a static cache does, so a step's sizes seldom change."""

    is_compileable = True

    def __init__(self, keys: Tensor, values: Tensor, length: Tensor, positions: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True
        self._buffers, self._length, self._positions = (keys, values), length, positions

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        for buffer, new in zip(self._buffers, (key_states, value_states), strict=True):
            buffer.index_copy_(2, self._positions, new.to(buffer.dtype))
        return tuple(buffer.to(key_states.dtype) for buffer in self._buffers)

    def get_mask_sizes(self, _query_length: int) -> tuple[int, int]:
        return self._buffers[0].size(2), 0

    def get_seq_length(self) -> Any:
        return self._length


def tensors_of(cache: Cache) -> list[Tensor]:
    return [getattr(layer, part) for layer in cache.layers for part in ("keys", "values")]


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(type(model).forward).parameters


def decoder_prefix(model: Any) -> str:
    return "decoder_" if model.config.is_encoder_decoder else ""


class _Entry(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def call(self, module: torch.nn.Module, **arguments: Any) -> Any:
        """Computes in f32. A weight of halves is widened in the graph, so it is stored as it is."""
        tensors = [*module.named_parameters(), *module.named_buffers()]
        wide = {
            name: x.float() for name, x in tensors if x.dtype in (torch.float16, torch.bfloat16)
        }
        return (
            torch.func.functional_call(module, wide, (), arguments) if wide else module(**arguments)
        )

    def decode(
        self, input_ids: Tensor, cache: Cache, encoded: Tensor | None, **arguments: Any
    ) -> Any:
        if encoded is not None:
            arguments["encoder_outputs"] = BaseModelOutput(encoded)  # type: ignore[arg-type, unused-ignore]
        arguments[decoder_prefix(self.model) + "input_ids"] = input_ids
        return self.call(
            self.model, past_key_values=cache, use_cache=True, return_dict=True, **arguments
        )


class Encode(_Entry):
    def forward(self, source: Tensor, encoder_mask: Tensor | None = None) -> Any:
        inputs = {self.model.main_input_name: source, "attention_mask": encoder_mask}
        return self.call(self.model.get_encoder(), **inputs)[0]


class Project(_Entry):
    """The keys and values that the decoder makes of the encoder's result."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__(model)
        self._dtype = dtype

    def forward(self, encoded: Tensor) -> list[Tensor]:
        # The compiler drops the rest of this step, since nothing reads it.
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.decode(torch.zeros(encoded.size(0), 1, dtype=torch.long), cache, encoded)
        return [x.to(self._dtype) for x in tensors_of(cache.cross_attention_cache)]


class Step(_Entry):
    """Any number of new tokens, so it serves both a prompt and decoding."""

    def forward(
        self,
        input_ids: Tensor,
        position_ids: Tensor,
        attention_mask: Tensor,
        past_length: Tensor,
        logit_positions: Tensor,
        cache: Sequence[Tensor],
        encoded: Tensor | None = None,
        encoder_mask: Tensor | None = None,
        cross: Sequence[Tensor] = (),
    ) -> Tensor:
        positions = past_length + torch.arange(input_ids.size(1))
        pairs = zip(cache[::2], cache[1::2], strict=True)
        past: Cache = Cache(
            layers=[_LayerWithRoom(*pair, past_length, positions) for pair in pairs]
        )
        prefix = decoder_prefix(self.model)
        arguments = {prefix + "attention_mask": attention_mask}
        if encoded is not None:
            past = EncoderDecoderCache(past, _filled_with([x.float() for x in cross]))
        if encoder_mask is not None:
            arguments["attention_mask"] = encoder_mask
        if takes(self.model, prefix + "position_ids"):
            arguments[prefix + "position_ids"] = position_ids
        if picks := takes(self.model, "logits_to_keep"):
            arguments["logits_to_keep"] = logit_positions
        with _UpToLength(attention_mask.size(1), past_length + input_ids.size(1)):
            logits: Tensor = self.decode(input_ids, past, encoded, **arguments).logits
        return logits if picks else logits[:, logit_positions]


def _filled_with(tensors: Sequence[Tensor]) -> Cache:
    """`DynamicCache.update` would copy them."""
    layers: list[Any] = [DynamicLayer() for _ in tensors[::2]]
    for layer, keys, values in zip(layers, tensors[::2], tensors[1::2], strict=True):
        layer.keys, layer.values, layer.is_initialized = keys, values, True
    return Cache(layers=layers)

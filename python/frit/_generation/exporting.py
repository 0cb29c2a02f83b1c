"""Exports a model's entry points, once it has checked that they compute what the model does."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from frit._generation.cache import Format
from frit._generation.entries import Encode, Project, Step, tensors_of
from frit._native import UnsupportedError

# The sizes of the examples, which differ so that none is taken for another. The kernels are tuned
# for them, so each is typical.
_BATCH, _TOKENS, _CAPACITY, _LOGITS, _SOURCE = 2, 37, 263, 3, 41
_LAYERS_WITH_KEYS = {"full_attention", "sliding_attention", "chunked_attention"}


def twin_of(model: Any, replace: Any = lambda tensor: tensor) -> Any:
    """A copy of the modules and the configuration, with replace(tensor) for each weight."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, {id(tensor): replace(tensor) for tensor in tensors}).eval()


@dataclasses.dataclass
class _Example:
    """An entry's arguments, and the names of their axes that vary."""

    arguments: dict[str, Any]
    axes: dict[str, tuple[str | None, ...]]

    def export(self, module: torch.nn.Module) -> ExportedProgram:
        dims = {name: Dim(name) for axes in self.axes.values() for name in axes if name}
        shapes: dict[str, Any] = {}
        for name, value in self.arguments.items():
            own = {axis: dims[dim] for axis, dim in enumerate(self.axes[name]) if dim}
            shapes[name] = [own] * len(value) if isinstance(value, list) else own
        return torch.export.export(
            module,
            (),
            self.arguments,
            dynamic_shapes=shapes,
            prefer_deferred_runtime_asserts_over_guards=True,
        )


def _encoder_example(model: Any) -> _Example:
    config = model.config
    if model.main_input_name == "input_ids":
        ids = torch.arange(_BATCH * _SOURCE).view(_BATCH, _SOURCE) % config.vocab_size
        arguments = {"source": ids, "encoder_mask": torch.ones_like(ids)}
        return _Example(arguments, dict.fromkeys(arguments, ("batch", "source")))
    if model.main_input_name == "input_features" and hasattr(config, "num_mel_bins"):
        # Its second convolution halves the frames.
        features = torch.zeros(_BATCH, config.num_mel_bins, 2 * config.max_source_positions)
        return _Example({"source": features}, {"source": ("batch",)})
    raise UnsupportedError(f"an encoder that takes {model.main_input_name} is not supported")


class Exporter:
    def __init__(self, model: Any, cache_dtype: torch.dtype) -> None:
        self._model, self._cache_dtype = twin_of(model), cache_dtype
        config = model.config.get_text_config(decoder=True)
        if others := set(getattr(config, "layer_types", None) or ()) - _LAYERS_WITH_KEYS:
            raise UnsupportedError(
                f"layers of the type {', '.join(sorted(others))} are not supported"
            )
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        if rope in ("dynamic", "longrope"):
            raise UnsupportedError(
                f"the rope_type '{rope}' changes with the length, and is not supported"
            )
        self._vocabulary = config.vocab_size
        self._encoder = _encoder_example(model) if model.config.is_encoder_decoder else None
        self._encoded = (
            None if self._encoder is None else Encode(self._model)(**self._encoder.arguments)
        )

    def export(self) -> dict[str, ExportedProgram]:
        formats = self._check_steps()
        step = self._step_example(formats, self._cache_dtype, _TOKENS, _CAPACITY)
        programs = {"step": step.export(Step(self._model))}
        if self._encoder is not None:
            programs["encode"] = self._encoder.export(Encode(self._model))
            project = _Example({"encoded": self._encoded}, {"encoded": step.axes["encoded"]})
            programs["project"] = project.export(Project(self._model, self._cache_dtype))
        return programs

    def _ids(self, tokens: int) -> Tensor:
        ids: Tensor = (
            torch.arange(_BATCH * tokens).view(_BATCH, tokens) * 7 + 3
        ) % self._vocabulary
        return ids

    def _step_example(
        self, formats: list[Format], dtype: torch.dtype, tokens: int, capacity: int
    ) -> _Example:
        arguments: dict[str, Any] = {
            "input_ids": self._ids(tokens),
            "position_ids": torch.arange(tokens).repeat(_BATCH, 1),
            "attention_mask": (torch.arange(capacity) < tokens).long().repeat(_BATCH, 1),
            "past_length": torch.tensor(0),
            "logit_positions": torch.arange(_LOGITS),
            "cache": [each.zeros(_BATCH, capacity).to(dtype) for each in formats],
        }
        axes: dict[str, tuple[str | None, ...]] = {
            "input_ids": ("batch", "tokens"),
            "position_ids": ("batch", "tokens"),
            "attention_mask": ("batch", "capacity"),
            "past_length": (),
            "logit_positions": ("logits",),
            "cache": ("batch", None, "capacity"),
        }
        if self._encoder is not None:
            mask = self._encoder.arguments.get("encoder_mask")
            source = None if mask is None else "source"
            arguments["encoded"], axes["encoded"] = self._encoded, ("batch", source)
            if mask is not None:
                arguments["encoder_mask"], axes["encoder_mask"] = mask, ("batch", source)
            cross = Project(self._model, dtype)(self._encoded)
            arguments["cross"], axes["cross"] = (
                [x.contiguous() for x in cross],
                ("batch", None, source),
            )
        return _Example(arguments, axes)

    def _check_steps(self) -> list[Format]:
        """A model may count on a cache that has no room to spare. Returns the cache's formats."""
        step, tokens = Step(self._model), 5
        own = DynamicCache()
        cache = own if self._encoded is None else EncoderDecoderCache(own, DynamicCache())
        expected = step.decode(self._ids(tokens), cache, self._encoded).logits
        tensors = tensors_of(own)
        if not tensors or any(x is None or x.dim() != 4 or x.size(2) != tokens for x in tensors):
            raise UnsupportedError("its cache is not keys and values, with a row for each token")
        formats = [Format(x.dtype, x.size(1), x.size(3)) for x in tensors]

        arguments = self._step_example(formats, torch.float32, tokens, capacity=11).arguments
        pieces = []
        for start, end in ((0, tokens - 1), (tokens - 1, tokens)):
            piece = {name: arguments[name][:, start:end] for name in ("input_ids", "position_ids")}
            piece |= {
                "past_length": torch.tensor(start),
                "logit_positions": torch.arange(end - start),
            }
            pieces.append(step(**arguments | piece))
        # A model that rounds its activations magnifies last bits. A misread cache changes far more.
        if (
            not (torch.cat(pieces, 1) - expected).norm()
            <= 0.03 * (expected - expected.mean()).norm()
        ):
            raise UnsupportedError("it gives other results with a cache that has room to spare")
        return formats

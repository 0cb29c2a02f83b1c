"""Writes a Llama model for llama.cpp, and has llama.cpp quantise it."""

import ctypes
from pathlib import Path
from typing import Any

import gguf
import llama_cpp


def _with_pairs_adjacent(weight: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring features, where transformers rotates a head's two halves."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def write_f16(model: Any, path: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if "q_proj" in name:
            weight = _with_pairs_adjacent(weight, config.num_attention_heads)
        if "k_proj" in name:
            weight = _with_pairs_adjacent(weight, config.num_key_value_heads)
        weight = weight.half() if weight.dim() > 1 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, target: Path, width: str) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    types = {"int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, "int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0}
    settings.ftype = types[width]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)) != 0:
        raise RuntimeError(f"llama.cpp cannot quantise {source}")

"""Inputs of several shapes for each architecture, and its export with those sizes left open."""

import torch
from torch.export import _patches

from tests.extended.architectures import WORDS

# The export's example, and then three calls. The first call has a batch of one and equal sizes,
# which must not be taken for facts.
SIZES = {
    "batch": (2, 1, 3, 2),
    "height": (80, 104, 83, 130),
    "width": (112, 104, 101, 77),
    "length": (6, 7, 12, 5),
    "target": (3, 7, 4, 9),
    "samples": (240, 200, 333, 157),
}
IMAGE = {0: "batch", 2: "height", 3: "width"}
TEXT = {0: "batch", 1: "length"}
AXES = {
    **dict.fromkeys(["x", "input", "pixel_values"], IMAGE),
    **dict.fromkeys(["ids", "input_ids", "attention_mask"], TEXT),
    "decoder_input_ids": {0: "batch", 1: "target"},
    "input_values": {0: "batch", 1: "samples"},
    "input_features": {0: "batch"},
}
# These have weights for each patch, so only their batch varies.
FIXED_IMAGES = {"clip", "deit", "mlp_mixer"}


def open_axes(architecture, inputs):
    return {name: {0: "batch"} if architecture in FIXED_IMAGES else AXES[name] for name in inputs}


def resized(architecture, inputs, case):
    """New inputs like these, with entry `case` of each of `SIZES`."""
    result = {}
    for name, axes in open_axes(architecture, inputs).items():
        shape = list(inputs[name].shape)
        for axis, size in axes.items():
            shape[axis] = SIZES[size][case]
        if name == "attention_mask":
            result[name] = (
                torch.arange(shape[1]) < shape[1] - torch.arange(shape[0])[:, None]
            ).long()
        elif inputs[name].is_floating_point():
            result[name] = torch.randn(shape)
        else:
            result[name] = torch.randint(3, WORDS, shape)
    return result


def export(architecture, model, inputs):
    """Fails if PyTorch cannot leave one of the sizes open."""
    dynamic = {
        name: dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        for name, axes in open_axes(architecture, inputs).items()
    }
    example = resized(architecture, inputs, 0)
    # An earlier export leaves the kernels that unroll in these caches.
    for layer in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        layer._dispatch_cache.clear()
    # Without these, PyTorch fixes the length of a recurrent layer.
    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        return torch.export.export(model, (), example, dynamic_shapes=dynamic)

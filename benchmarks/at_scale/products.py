"""PyTorch's linear layers on oneDNN, which on AMD's processors is twice as fast as its own MKL."""

from typing import Any

import torch
from torch import Tensor


def _on_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


def _empty_result(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


# Inductor takes oneDNN's own op only with frozen weights.
_library = torch.library.Library("at_scale", "DEF")
_library.define("product(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor")
_library.impl("product", _on_onednn, "CPU")
_library.impl("product", _empty_result, "Meta")
_product = torch.ops.at_scale.product.default


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        result: Tensor = _product(x, weight, bias)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        of_x, of_weight, of_bias = context.needs_input_grad
        rows = gradients[0].flatten(0, -2)
        return (
            _product(gradients[0], weight.T) if of_x else None,
            _product(rows.T, x.flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


class _OnednnLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = _Linear.apply(input, self.weight, self.bias)
        return result


def use_onednn(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _OnednnLinear

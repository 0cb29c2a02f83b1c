"""Traces attention on a GPU as Frit's own op, whichever kernel PyTorch would choose for it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import DispatchKey
from torch.utils.checkpoint import CheckpointPolicy

from frit._torch import kernels
from frit._torch.translation import axis_order, is_view

aten = torch.ops.aten
_SDPA = aten.scaled_dot_product_attention.default
# [batch, queries, heads, width], in which the heads merge with no copy.
_HEADS_INSIDE = (0, 2, 1, 3)

# Their parameters are named as in docs/attention.md. Only Frit can run them.
_OPERANDS = "Tensor query, Tensor key, Tensor value"
_SETTINGS = (
    "Tensor? bias, Tensor? seed, float scale, float dropout, bool is_causal, "
    "bool masked_rows_give_zeros"
)
_library = torch.library.Library("frit", "DEF")
_library.define(f"attention({_OPERANDS}, {_SETTINGS}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor grad, Tensor result, Tensor log_sum_exp, {_OPERANDS}, {_SETTINGS}) "
    "-> (Tensor, Tensor, Tensor)"
)


def _by_head(like: Tensor, width: int) -> Tensor:
    shape = (*like.shape[:3], width)
    return torch.empty_permuted(shape, _HEADS_INSIDE, dtype=like.dtype, device=like.device)


def _trace_forward(query: Tensor, _key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(query.dtype, torch.float32)
    return _by_head(query, value.size(3)), query.new_empty(query.shape[:3], dtype=wide)


def _trace_backward(*args: Any) -> tuple[Tensor, ...]:
    return tuple(_by_head(x, x.size(3)) for x in args[3:6])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.settings = inputs[5:]
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad: Tensor, _of_log_sum_exp: Any) -> tuple[Tensor | None, ...]:
    gradients = torch.ops.frit.attention_backward(grad, *ctx.saved_tensors, *ctx.settings)
    return *gradients, *[None] * (2 + len(ctx.settings))


torch.library.register_fake("frit::attention", _trace_forward, lib=_library)
torch.library.register_fake("frit::attention_backward", _trace_backward, lib=_library)
torch.library.register_autograd(
    "frit::attention", _differentiate, setup_context=_save, lib=_library
)


def _is_plain(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool
) -> bool:
    """Whether Frit's op takes the operands as they are."""
    operands = (query, key, value)
    if any(x.dim() != 4 or x.dtype != query.dtype or x.numel() == 0 for x in operands):
        return False
    if any(x.size(0) != query.size(0) or query.size(1) % x.size(1) != 0 for x in operands):
        return False
    if mask is None:
        return True
    scores = (*query.shape[:3], key.size(2))
    fits = mask.dim() <= 4 and all(
        own in (1, whole) for own, whole in zip(mask.shape[::-1], scores[::-1], strict=False)
    )
    return fits and not is_causal and not (mask.requires_grad and torch.is_grad_enabled())


def _may_fuse() -> bool:
    """Not where `sdpa_kernel` allows no fused kernel, nor under `torch.func`."""
    cuda = torch.backends.cuda
    is_allowed = (
        cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    )
    return is_allowed and not torch._C._are_functorch_transforms_active()


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not query.is_cuda or query.is_nested:
        return _SDPA._op_dk(
            DispatchKey.CompositeImplicitAutograd,
            query,
            key,
            value,
            attn_mask,
            dropout_p,
            is_causal,
            scale=scale,
            enable_gqa=enable_gqa,
        )
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), -math.inf)
    if not _may_fuse() or not _is_plain(query, key, value, attn_mask, is_causal):
        return aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    seed = torch.randint(2**62, (), device=query.device) if dropout_p else None
    scale = 1 / math.sqrt(int(query.size(3))) if scale is None else float(scale)
    bias = None if attn_mask is None else attn_mask.detach()
    return torch.ops.frit.attention(
        query, key, value, bias, seed, scale, dropout_p, is_causal, bias is not None
    )[0]


def _with_axis_order(x: Tensor, order: list[int]) -> Tensor:
    return x.permute(order).contiguous().permute(sorted(range(len(order)), key=order.__getitem__))


def _keep_traced_strides(module: torch.fx.GraphModule) -> None:
    """What follows in Dynamo's graph may view the result as PyTorch's own kernel lays it out."""
    graph = module.graph
    spellings = (F.scaled_dot_product_attention, _SDPA, _SDPA.overloadpacket)
    for node in [node for node in graph.nodes if node.target in spellings]:
        with graph.inserting_after(node):
            ordered = graph.call_function(
                _with_axis_order, (None, axis_order(node.meta["example_value"]))
            )
        ordered.meta = dict(node.meta)
        node.replace_all_uses_with(ordered)
        ordered.update_arg(0, node)
        module.recompile()


@contextlib.contextmanager
def kept_whole(module: torch.fx.GraphModule) -> Iterator[None]:
    """For tracing Dynamo's graph. It also reaches the calls inside `nn.MultiheadAttention`."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            _keep_traced_strides(part)
    with kernels.replaced(_SDPA, DispatchKey.CompositeImplicitAutograd, _attend):
        yield


def save_packed_operands(graph: torch.fx.Graph) -> None:
    """Has the backward pass take its own views, since a saved slice would have to be copied."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.frit.attention.default):
        for view in node.args[:4]:
            while view is not None and is_view(view):
                view.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
                view = view.args[0]

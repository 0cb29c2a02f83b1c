"""Calls an inference graph without AOTAutograd's wrappers, where those would have nothing to do.

They cost more than all the arithmetic of a small model.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import runtime_wrappers
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

# It tells Dynamo which axes of an output vary, so that the next graph is dynamic from the start.
_mark_dynamic = getattr(
    runtime_wrappers,
    "mark_dynamo_propagated_dynamic_indices",
    getattr(runtime_wrappers, "maybe_mark_dynamic_helper", None),
)


def _needs_modes(node: torch.fx.Node) -> bool:
    """Whether PyTorch computes it, for which the wrappers turn autograd and autocast off."""
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return is_op and not getattr(node.target, "is_view", False)


def _has_subclasses(traced: torch.fx.Graph) -> bool:
    ends = [*traced.find_nodes(op="placeholder"), *traced.output_node().all_input_nodes]
    return any(is_traceable_wrapper_subclass(node.meta.get("example_value")) for node in ends)


def direct_call(
    module: torch.fx.GraphModule, traced: torch.fx.GraphModule, metadata: Any
) -> Callable[..., Sequence[Any]] | None:
    """`module` is compiled from Dynamo's graph `traced`, and `metadata` is AOTAutograd's."""
    if _mark_dynamic is None or not isinstance(traced, torch.fx.GraphModule):
        return None
    own, originals = (len(each.graph.find_nodes(op="placeholder")) for each in (module, traced))
    is_plain = (
        own == originals
        and next(traced.parameters(), None) is None
        and next(traced.buffers(), None) is None
        and not any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)
        and not metadata.num_outputs_aliased
        and not metadata.num_intermediate_bases
        and not metadata.tokens
        and metadata.grad_enabled_mutation is None
        and not any(map(_needs_modes, module.graph.nodes))
        and not _has_subclasses(traced.graph)
    )
    if not is_plain:
        return None
    forward, mark_dynamic = module.forward, _mark_dynamic
    outputs = enumerate(metadata.output_info)
    dynamic = [(index, each.dynamic_dims) for index, each in outputs if each.dynamic_dims]

    def call(*args: Any) -> Sequence[Any]:
        results = forward(*args)
        for index, axes in dynamic:
            mark_dynamic(results[index], axes)
        return results

    return call

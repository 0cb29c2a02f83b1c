"""The writes in place that PyTorch mishandles when it takes them out of a graph."""

import operator

import torch
from torch.fx import Node

from frit._torch.partition import owner_of
from frit._torch.translation import hints

aten = torch.ops.aten


def _writes_elements(node: Node) -> bool:
    if node.target is operator.setitem:
        return True
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    name = name.partition(".")[0]
    if not name.endswith("_") or name.startswith("__") or not hasattr(aten, name):
        return False
    op = getattr(aten, name)
    changes_layout = torch.Tag.inplace_view in getattr(op, op.overloads()[0]).tags
    return not changes_layout and name != "requires_grad_"


def _repeats_elements(argument: object) -> bool:
    x = argument.meta.get("example_value") if isinstance(argument, Node) else None
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return False
    return any(
        hints([stride]) == [0] and hints([size])[0] > 1
        for size, stride in zip(x.shape, x.stride(), strict=True)
    )


def write_to_expanded(dynamo_graph: torch.fx.Graph) -> Node | None:
    """Finds a write to an expanded tensor, which PyTorch would apply once for each repeat."""
    for node in dynamo_graph.nodes:
        if node.args and _writes_elements(node) and _repeats_elements(node.args[0]):
            return node
    return None


def save_copies_of(changed: set[Node], graph: torch.fx.Graph, results: int) -> None:
    """PyTorch may plan to recompute from an input in the backward pass, and then write to it.

    The outputs after the first `results` are those that the backward pass reads.
    """
    (output,) = graph.find_nodes(op="output")
    values = list(output.args[0])
    for index, saved in enumerate(values[results:], results):
        if owner_of(saved) in changed:
            with graph.inserting_before(output):
                values[index] = graph.call_function(aten.clone.default, (saved,))
            with saved.meta["val"].fake_mode:
                values[index].meta = saved.meta | {"val": saved.meta["val"].clone()}
    output.args = (tuple(values),)

"""Splits an ATen graph into the runs of nodes that Frit takes, and those that PyTorch keeps."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from frit import _native, _warnings
from frit._native import Error, UnsupportedError
from frit._torch.region import Region
from frit._torch.translation import (
    DTYPES,
    NUMBERS,
    STRIDED,
    Compilation,
    Translation,
    hints,
    location_of,
)

aten = torch.ops.aten

# They compute nothing, so leaving them to PyTorch is no fallback.
_BOOKKEEPING = {
    aten._assert_scalar.default,
    aten._local_scalar_dense.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
    aten.sym_storage_offset.default,
    aten.sym_stride.int,
}


def _is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)


def owner_of(node: Node) -> Node:
    """The node that makes the storage which this one views."""
    while _is_view(node) or node.target is aten._unsafe_view.default:
        node = node.args[0]
    return node


def _strides_over_an_input(node: Node) -> bool:
    """Whether this is `as_strided` of an input, whose storage and offset vary between calls."""
    return node.target is aten.as_strided.default and owner_of(node).op != "call_function"


def _aim_strides_at_storage(graph: torch.fx.Graph) -> None:
    """`as_strided` may reach beyond the view that it is given."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        offset = node.meta["val"].storage_offset()
        if isinstance(offset, int) and not _strides_over_an_input(node):
            node.args, node.kwargs = (owner_of(node), *node.args[1:3], offset), {}


def _leave_storage_to_pytorch(node: Node, taken: set[Node]) -> None:
    """`slice_scatter` and its like copy their operand's whole storage, and Frit's do not."""
    while (node := owner_of(node.args[0])) in taken and str(node.target).endswith(
        "_scatter.default"
    ):
        taken.remove(node)


def _stand_in(translation: Translation, traced: Any) -> Any:
    if isinstance(traced, torch.Tensor):
        return translation.add_input(traced.dtype, hints(traced.shape))
    if isinstance(traced, torch.SymInt):
        return hints([traced])[0]
    if isinstance(traced, torch.SymFloat | torch.SymBool):
        return 1.0 if isinstance(traced, torch.SymFloat) else True
    if isinstance(traced, NUMBERS):
        return traced
    raise UnsupportedError(f"it takes a {type(traced).__name__}")


def _try_alone(node: Node, default_dtype: str) -> None:
    """Raises the reason, unless Frit computes the node with the types that PyTorch traced."""
    if not isinstance(node.target, torch._ops.OpOverload) or not _native.has_op(str(node.target)):
        raise UnsupportedError("Frit does not have it")
    if node.target._schema.is_mutable:
        raise UnsupportedError("it changes a tensor in place")
    traced = node.meta.get("val")
    for tensor in tree_leaves(
        [traced, [source.meta.get("val") for source in node.all_input_nodes]]
    ):
        if torch.is_tensor(tensor) and (
            tensor.device.type != "cpu" or tensor.layout != torch.strided
        ):
            raise UnsupportedError("it has a tensor that is not dense and in host memory")
    translation = Translation(default_dtype)
    for source in node.all_input_nodes:
        translation.results[source] = _stand_in(translation, source.meta.get("val"))
    translation.add_node(node)
    for result in [node] if torch.is_tensor(traced) else node.users:
        if result is not node:
            translation.add_node(result)
        built, wanted = translation.results[result], result.meta.get("val")
        if wanted is not None and (built.dtype, built.shape) != (
            DTYPES.get(wanted.dtype),
            hints(wanted.shape),
        ):
            raise UnsupportedError(f"Frit's result would be {built.dtype}{built.shape}")


def _choose_nodes(graph: torch.fx.Graph, compilation: Compilation) -> set[Node]:
    taken: set[Node] = set()
    refused: dict[str, str] = {}
    for node in graph.nodes:
        if (
            node.op != "call_function"
            or node.target in _BOOKKEEPING
            or _strides_over_an_input(node)
        ):
            continue
        if node.target is operator.getitem:
            taken |= {node} if node.args[0] in taken else set()
        elif isinstance(node.meta.get("val"), NUMBERS) and not _native.has_op(str(node.target)):
            # Arithmetic on sizes stays with the tensors that it measures.
            sources = node.all_input_nodes
            if node.target in (aten.sym_size.int, aten.sym_numel.default):
                taken |= {node} if sources[0] in taken else set()
            elif not isinstance(node.target, torch._ops.OpOverload) and taken.intersection(sources):
                taken.add(node)
        else:
            try:
                _try_alone(node, compilation.default_dtype)
                taken.add(node)
            except Error as error:
                if node.target in STRIDED:
                    _leave_storage_to_pytorch(node, taken)
                refused.setdefault(
                    str(node.target), f"{node.target} at {location_of(node)}: {error}"
                )
    if compilation.strict and refused:
        raise UnsupportedError("\n  ".join(["these ops are not supported:", *refused.values()]))
    for name, reason in refused.items():
        _warnings.warn_of_fallback(name, f"this op runs in PyTorch: {reason}")
    return taken


def _hoist_shape_reads(graph: torch.fx.Graph, taken: set[Node]) -> None:
    """Moves PyTorch's arithmetic on sizes up to its operands, so that it splits no region."""
    position = {node: float(index) for index, node in enumerate(graph.nodes)}
    start = graph.find_nodes(op="placeholder")[-1:]
    for node in list(graph.nodes):
        is_free = node.op == "get_attr" or isinstance(node.meta.get("val"), NUMBERS)
        if is_free and node.op != "placeholder" and node not in taken:
            last = max([*start, *node.all_input_nodes], key=position.__getitem__, default=None)
            if last is not None:
                last.append(node)
                position[node] = position[last] + 2**-20


def _replace(
    graph: torch.fx.Graph, nodes: Sequence[Node], compilation: Compilation, frozen: set[Node]
) -> None:
    inside = set(nodes)
    # A view of a result costs nothing in PyTorch, and aliases as it would in eager.
    needed = {node for node in nodes if not inside.issuperset(node.users)}
    for node in reversed(nodes):
        if node in needed and _is_view(node):
            needed.update(inside.intersection(node.all_input_nodes))
    results = [node for node in nodes if node in needed and not _is_view(node)]

    part = torch.fx.Graph()
    sources = {s: None for node in nodes for s in node.all_input_nodes if s not in inside}
    copies = {source: part.placeholder(source.name) for source in sources}
    for source, copy in copies.items():
        copy.meta = source.meta
    for node in nodes:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([copies[node] for node in results])

    outside = {source: source for source in sources}
    with graph.inserting_before(nodes[-1].next):
        if results or any(node.meta.get("val") is None for node in nodes):
            constants = {index for index, source in enumerate(sources) if source in frozen}
            call = graph.call_function(Region(part, compilation, constants), tuple(sources))
        for node in nodes:
            if node in needed and _is_view(node):
                outside[node] = graph.node_copy(node, outside.__getitem__)
            elif node in needed:
                outside[node] = graph.call_function(operator.getitem, (call, results.index(node)))
                outside[node].meta = node.meta
    for node in reversed(nodes):
        if node in needed:
            node.replace_all_uses_with(outside[node])
        graph.erase_node(node)


def compile_regions(
    module: torch.fx.GraphModule, compilation: Compilation, frozen: set[Node]
) -> None:
    """`frozen` has the inputs to compile in as constants."""
    graph = module.graph
    _aim_strides_at_storage(graph)
    taken = _choose_nodes(graph, compilation)
    _hoist_shape_reads(graph, taken)
    # A list of results cannot cross from one region to another.
    for node in [node for node in graph.nodes if node in taken and node.target is operator.getitem]:
        node.args[0].append(node)
    runs = [
        list(run)
        for is_taken, run in itertools.groupby(graph.nodes, taken.__contains__)
        if is_taken
    ]
    for run in runs:
        _replace(graph, run, compilation, frozen)
    module.recompile()

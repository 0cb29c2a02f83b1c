"""Splits an ATen graph into the runs of nodes that Frit takes, and those that PyTorch keeps."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from frit import _native, _warnings
from frit._native import Error, UnsupportedError
from frit._options import Options
from frit._torch.region import Region
from frit._torch.translation import DTYPES, NUMBERS, Translation, hints, location_of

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
    is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
    return is_tensor and getattr(node.target, "is_view", False)


def _aim_strides_at_storage(graph: torch.fx.Graph) -> None:
    """`as_strided` may reach beyond the view that it is given."""

    def storage_of(node: Any) -> StorageWeakRef | None:
        traced = node.meta.get("val") if isinstance(node, Node) else None
        traced = traced[0] if isinstance(traced, list | tuple) else traced
        return (
            StorageWeakRef(traced.untyped_storage()) if isinstance(traced, torch.Tensor) else None
        )

    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        base, offset = node.args[0], node.meta["val"].storage_offset()
        while base.args and storage_of(base.args[0]) == storage_of(node):
            base = base.args[0]
        # An input's own offset may differ in the next call.
        if isinstance(offset, int) and base.op != "placeholder":
            node.args, node.kwargs = (base, *node.args[1:3], offset), {}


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


def _try_alone(node: Node) -> None:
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
    translation = Translation()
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


def _choose_nodes(graph: torch.fx.Graph, strict: bool) -> set[Node]:
    taken: set[Node] = set()
    refused: dict[str, str] = {}
    for node in graph.nodes:
        if node.op != "call_function" or node.target in _BOOKKEEPING:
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
                _try_alone(node)
                taken.add(node)
            except Error as error:
                refused.setdefault(
                    str(node.target), f"{node.target} at {location_of(node)}: {error}"
                )
    if strict and refused:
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
    graph: torch.fx.Graph, nodes: Sequence[Node], options: Options, frozen: set[Node]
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
            call = graph.call_function(Region(part, options, constants), tuple(sources))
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
    module: torch.fx.GraphModule, options: Options, strict: bool, frozen: set[Node]
) -> None:
    """`frozen` has the inputs to compile in as constants."""
    graph = module.graph
    _aim_strides_at_storage(graph)
    taken = _choose_nodes(graph, strict)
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
        _replace(graph, run, options, frozen)
    module.recompile()

"""Splits an ATen graph into the runs of nodes that Frit takes, and those that PyTorch keeps."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx._lazy_graph_module import _LazyGraphModule

from frit import _arrays, _native, _warnings
from frit._native import Error, UnsupportedError
from frit._torch.region import Region
from frit._torch.translation import (
    DTYPES,
    NUMBERS,
    SIZE_READS,
    STRIDED,
    Compilation,
    Slot,
    Translation,
    hints,
    is_complex,
    is_view,
    location_of,
    name_of,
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
_AS_COMPLEX = aten.view_as_complex.default
_COPIES = (aten._to_copy.default, torch.ops.prims.device_put.default)


@functools.cache
def _has_op(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and _native.has_op(name_of(target))


def _only_raises(node: Node) -> bool:
    """PyTorch keeps the check after a factorisation, so that callers can catch its LinAlgError."""
    has_token = node.target is torch.ops.higher_order.with_effects
    return (node.args[1] if has_token else node.target) is aten._linalg_check_errors.default


def _is_host_scalar(node: Node) -> bool:
    traced = node.meta.get("val")
    return isinstance(traced, torch.Tensor) and traced.is_cpu and traced.dim() == 0


def _stays_off(node: Node, device: torch.device) -> bool:
    """Whether it moves a tensor between devices, or works out a scalar for a GPU on the host."""
    if device.type != "cpu" and _is_host_scalar(node):
        return True
    is_copy = node.target in (*_COPIES, aten.copy.default)
    return is_copy and len({x.meta["val"].device for x in [node, *node.all_input_nodes]}) > 1


def owner_of(node: Node) -> Node:
    """The node that makes the storage which this one views."""
    while is_view(node) or node.target is aten._unsafe_view.default:
        node = node.args[0]
    return node


def _strides_over_an_input(node: Node) -> bool:
    """Whether this is `as_strided` of an input, whose storage and offset vary between calls."""
    return node.target is aten.as_strided.default and owner_of(node).op != "call_function"


def _move_constants(module: torch.fx.GraphModule) -> None:
    """`torch.tensor([...], device="cuda")` is traced as a host's constant and a copy."""
    graph = module.graph
    for fresh in graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        source, copies = fresh.args[0], list(fresh.users)
        if len(copies) != 1 or copies[0].target not in _COPIES or source.op != "get_attr":
            continue
        traced = copies[0].meta["val"]
        if traced.device == fresh.meta["val"].device or copies[0].args[0] is not fresh:
            continue
        with unset_fake_temporarily():
            moved = getattr(module, source.target).to(traced.device, traced.dtype)
        module.register_buffer(f"moved_{fresh.name}", moved)
        with graph.inserting_before(fresh):
            fresh.args = (graph.get_attr(f"moved_{fresh.name}"),)
        fresh.args[0].meta["val"] = fresh.meta["val"] = traced
        copies[0].replace_all_uses_with(fresh)
        graph.erase_node(copies[0])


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


def _stand_in(traced: Any) -> Any:
    if isinstance(traced, torch.SymInt):
        return hints([traced])[0]
    if isinstance(traced, torch.SymFloat | torch.SymBool):
        return 1.0 if isinstance(traced, torch.SymFloat) else True
    if isinstance(traced, NUMBERS):
        return traced
    raise UnsupportedError(f"it takes a {type(traced).__name__}")


_Type = tuple[str, tuple[int, ...]]


def _fits(inferred: _Type, traced: _Type, value: torch.Tensor) -> bool:
    """A size that depends on data is -1 for Frit, and has no hint for PyTorch."""
    (dtype, shape), (traced_dtype, traced_shape) = inferred, traced
    if dtype != traced_dtype or len(shape) != len(traced_shape):
        return False
    unknown = {
        a
        for a, size in enumerate(value.shape)
        if isinstance(size, torch.SymInt) and size.node.hint is None
    }
    return all(size in (-1, traced_shape[a]) or a in unknown for a, size in enumerate(shape))


class _Trials:
    """Tries nodes one at a time, at the sizes that were traced."""

    def __init__(self, compilation: Compilation) -> None:
        self._default_dtype, self.device = compilation.default_dtype, compilation.device
        self._type_of = functools.cache(self._traced_type)
        # A model's layers are mostly alike.
        self._inferred: dict[str, list[_Type]] = {}

    def check(self, node: Node) -> None:
        """Raises the reason, unless Frit computes the node with the types that PyTorch traced."""
        if not _has_op(node.target):
            raise UnsupportedError("Frit does not have it")
        if node.target._schema.is_mutable:
            raise UnsupportedError("it changes a tensor in place")
        types = self._infer(node)
        is_single = isinstance(node.meta.get("val"), torch.Tensor)
        for result in [node] if is_single else node.users:
            position = 0 if is_single else result.args[1]
            if position >= len(types):
                raise UnsupportedError(f"its result {position} is not supported")
            value = result.meta.get("val")
            if value is not None and not _fits(types[position], self._type_of(result), value):
                dtype, shape = types[position]
                raise UnsupportedError(f"Frit's result would be {dtype}{list(shape)}")

    def has_arithmetic(self, node: Node) -> bool:
        """Whether this is a function of Python numbers alone, which Frit knows."""
        if node.op != "call_function" or isinstance(node.target, torch._ops.OpOverload):
            return False
        if not all(isinstance(x.meta.get("val"), NUMBERS) for x in [node, *node.all_input_nodes]):
            return False
        try:
            self._infer(node)
        except Error:
            return False
        return True

    def _infer(self, node: Node) -> list[_Type]:
        sources = node.all_input_nodes
        tensors = [x for x in sources if isinstance(x.meta.get("val"), torch.Tensor)]
        translation = Translation(len(tensors))
        translation.results = {source: Slot(index) for index, source in enumerate(tensors)}
        for source in sources:
            if source not in translation.results:
                translation.results[source] = _stand_in(source.meta.get("val"))
            elif is_complex(source):
                pairs = translation.results[source]
                translation.results[source] = translation.call(str(_AS_COMPLEX), self=pairs)
        inputs = list(map(self._type_of, tensors))
        translation.add_node(node)
        # repr tells 1 from 1.0 and True.
        key = repr((inputs, translation.steps))
        if (types := self._inferred.get(key)) is None:
            is_on_gpu = self.device.type == "cuda"
            results = _native.infer_results(
                inputs, translation.steps, self._default_dtype, is_on_gpu
            )
            types = self._inferred[key] = [(dtype, tuple(shape)) for dtype, shape in results]
        return types

    def _traced_type(self, node: Node) -> _Type:
        traced = node.meta["val"]
        if traced.layout != torch.strided or not (
            traced.device == self.device or _is_host_scalar(node)
        ):
            place = "in host memory" if self.device.type == "cpu" else f"on {self.device}"
            raise UnsupportedError(f"it has a tensor that is not dense and {place}")
        dtype, parts = (traced.dtype.to_real(), (2,)) if traced.is_complex() else (traced.dtype, ())
        return DTYPES.get(dtype, str(dtype)), (*hints(traced.shape), *parts)


def _choose_nodes(graph: torch.fx.Graph, trials: _Trials, strict: bool) -> set[Node]:
    taken: set[Node] = set()
    # The places of each op, by its name and the reason.
    refused: dict[tuple[str, str], dict[str, None]] = {}
    for node in graph.nodes:
        if (
            node.op != "call_function"
            or node.target in _BOOKKEEPING
            or _only_raises(node)
            or _strides_over_an_input(node)
            or (node.target is not operator.getitem and _stays_off(node, trials.device))
        ):
            continue
        if node.target is operator.getitem:
            taken |= {node} if node.args[0] in taken else set()
        elif isinstance(node.meta.get("val"), NUMBERS) and not _has_op(node.target):
            # Arithmetic on sizes stays with the tensors that it measures.
            sources = node.all_input_nodes
            if node.target in SIZE_READS:
                taken |= {node} if sources[0] in taken else set()
            elif taken.intersection(sources) and trials.has_arithmetic(node):
                taken.add(node)
        else:
            try:
                trials.check(node)
                taken.add(node)
            except Error as error:
                if node.target in STRIDED:
                    _leave_storage_to_pytorch(node, taken)
                name = str(node.target)
                why = str(error).removeprefix(f"{name}: ")
                refused.setdefault((name, why), {})[location_of(node)] = None
    lines = [f"{name} at {', '.join(places)}: {why}" for (name, why), places in refused.items()]
    if strict and refused:
        raise UnsupportedError("\n  ".join(["these ops are not supported:", *lines]))
    for (name, _), line in zip(refused, lines, strict=True):
        _warnings.warn_of_fallback(name, f"this op runs in PyTorch: {line}")
    return taken


def _hoist_shape_reads(graph: torch.fx.Graph, taken: set[Node], is_on_gpu: bool) -> None:
    """Moves PyTorch's arithmetic on sizes up to its operands, so that it splits no region."""
    nodes = list(graph.nodes)
    # A hoisted node shares the position of the node that it follows, and goes after earlier ones.
    position = {node: index for index, node in enumerate(nodes)}
    last_at = dict(enumerate(nodes))
    start = graph.find_nodes(op="placeholder")[-1:]
    for node in nodes:
        is_free = node.op == "get_attr" or isinstance(node.meta.get("val"), NUMBERS)
        is_free |= is_on_gpu and _is_host_scalar(node) and not node.is_impure()
        sources = [*start, *node.all_input_nodes]
        if is_free and node.op != "placeholder" and node not in taken and sources:
            place = position[node] = max(map(position.__getitem__, sources))
            last_at[place].append(node)
            last_at[place] = node


def _formulas_read_by(nodes: Sequence[Node], trials: _Trials) -> list[Node]:
    """The arithmetic outside `nodes` that gives them floats and bools, in order.

    A region takes ints as symbols, but it would be compiled again for each value of another number.
    """
    inside = set(nodes)
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for source in node.all_input_nodes:
            is_formula = isinstance(source.meta.get("val"), (torch.SymFloat, torch.SymBool))
            if is_formula and source not in inside and trials.has_arithmetic(source):
                inside.add(source)
                visit(source)
                found[source] = None

    for node in nodes:
        visit(node)
    return list(found)


def _pairs_of(graph: torch.fx.Graph, node: Node, function: Any) -> Node:
    """A region takes and gives a complex tensor as a real one with a last axis of two."""
    if not is_complex(node):
        return node
    pairs = graph.call_function(function, (node,))
    pairs.meta = node.meta | {"val": _arrays.as_pairs(node.meta["val"])}
    return pairs


def _from_pairs(graph: torch.fx.Graph, pairs: Node, like: Node) -> Node:
    if is_complex(like):
        pairs.meta = like.meta | {"val": _arrays.as_pairs(like.meta["val"])}
        pairs = graph.call_function(_AS_COMPLEX, (pairs,))
    pairs.meta = like.meta
    return pairs


def _replace(
    graph: torch.fx.Graph,
    nodes: Sequence[Node],
    formulas: Sequence[Node],
    compilation: Compilation,
    frozen: set[Node],
) -> None:
    inside = set(nodes)
    # A view of a result costs nothing in PyTorch, and aliases as it would in eager.
    needed = {node for node in nodes if not inside.issuperset(node.users)}
    for node in reversed(nodes):
        if node in needed and is_view(node):
            needed.update(inside.intersection(node.all_input_nodes))
    results = [node for node in nodes if node in needed and not is_view(node)]

    part = torch.fx.Graph()
    members = dict.fromkeys([*formulas, *nodes])
    sources = {s: None for node in members for s in node.all_input_nodes if s not in members}
    placeholders = {source: part.placeholder(source.name) for source in sources}
    copies = {source: _from_pairs(part, given, source) for source, given in placeholders.items()}
    for node in members:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([_pairs_of(part, copies[node], aten.view_as_real.default) for node in results])

    outside = {source: source for source in [*sources, *formulas]}
    with graph.inserting_before(nodes[-1].next):
        if results or any(node.meta.get("val") is None for node in nodes):
            constants = {index for index, source in enumerate(sources) if source in frozen}
            given = tuple(_pairs_of(graph, source, _arrays.as_pairs) for source in sources)
            call = graph.call_function(Region(part, compilation, constants), given)
        for node in nodes:
            if node in needed and is_view(node):
                outside[node] = graph.node_copy(node, outside.__getitem__)
            elif node in needed:
                result = graph.call_function(operator.getitem, (call, results.index(node)))
                outside[node] = _from_pairs(graph, result, node)
    for node in reversed(nodes):
        if node in needed:
            node.replace_all_uses_with(outside[node])
        graph.erase_node(node)
    for formula in reversed(formulas):
        if not formula.users:
            graph.erase_node(formula)


def compile_regions(
    module: torch.fx.GraphModule, compilation: Compilation, frozen: set[Node]
) -> None:
    """`frozen` has the inputs to compile in as constants."""
    graph = module.graph
    _move_constants(module)
    _aim_strides_at_storage(graph)
    trials = _Trials(compilation)
    taken = _choose_nodes(graph, trials, compilation.strict)
    _hoist_shape_reads(graph, taken, compilation.device.type == "cuda")
    # A list of results cannot cross from one region to another.
    for node in [node for node in graph.nodes if node in taken and node.target is operator.getitem]:
        node.args[0].append(node)
    runs = [
        list(run)
        for is_taken, run in itertools.groupby(graph.nodes, taken.__contains__)
        if is_taken
    ]
    for run in runs:
        _replace(graph, run, _formulas_read_by(run, trials), compilation, frozen)
    # The method costs a tenth of the op.
    for node in graph.find_nodes(op="call_function", target=aten.sym_size.int):
        with graph.inserting_before(node):
            node.replace_all_uses_with(graph.call_method("size", node.args))
        graph.erase_node(node)
    module.recompile()
    # Until this, `forward` is a stand-in that costs more than a small model does.
    _LazyGraphModule.force_recompile(module)

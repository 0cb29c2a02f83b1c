"""Writes out the ops of an ExportedProgram that Frit lacks, by PyTorch's own decompositions.

`run_decompositions` would trace the whole program again, and erase its detach and no_grad.
"""

import copy
import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from frit import _native
from frit._torch.decompositions import decompositions

# The importer reads these itself.
_NOT_OPS = (
    "aten.sym_",
    "aten._assert_",
    "aten.as_strided",
    "aten.item",
    "aten._local_scalar",
    "aten._linalg_",
)


def _is_missing(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return False
    return not _native.has_op(str(op)) and not str(op).startswith(_NOT_OPS)


def _storages(values: Any) -> set[int]:
    tensors = (x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor))
    return {x.untyped_storage()._cdata for x in tensors if x.layout == torch.strided}


def _written_out(node: Node) -> Graph | None:
    """None unless it then has only ops that Frit has, and holds for all sizes."""
    sources = node.all_input_nodes
    values = [source.meta.get("val") for source in sources]

    def call(*given: Any) -> Any:
        found = dict(zip(sources, given, strict=True))
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), found.__getitem__)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    mode = detect_fake_mode([node.meta.get("val"), values])
    # Some ops return views without saying so, and the results here are copies.
    if mode is None or _storages(node.meta.get("val")) & _storages(values):
        return None
    guards = mode.shape_env.guards if mode.shape_env else []
    num_guards = len(guards)
    try:
        with mode, enable_python_dispatcher(), torch.no_grad():
            graph: Graph = make_fx(call, decompositions())(*values).graph
    except Exception:
        # The importer then names the op.
        return None
    graph.eliminate_dead_code()
    is_plain = all(each.op != "get_attr" and not _is_missing(each) for each in graph.nodes)
    return graph if is_plain and len(guards) == num_guards else None


def _replace(node: Node, part: Graph) -> None:
    graph = node.graph
    copies = dict(zip(part.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        results: Any = graph.graph_copy(part, copies)
        for inner, outer in copies.items():
            if inner.op != "placeholder":
                outer.meta = node.meta | {"val": inner.meta.get("val")}
    # The program's signature has the old results' names, so those nodes stay, as copies.
    picks = [user for user in node.users if user.target is operator.getitem]
    for old in [node] if isinstance(results, Node) else picks:
        new = results if old is node else results[old.args[1]]
        old.target, old.args, old.kwargs = torch.ops.aten.clone.default, (new,), {}
    if not isinstance(results, Node):
        graph.erase_node(node)


def decomposed(program: ExportedProgram) -> ExportedProgram:
    def missing(top: GraphModule) -> list[Node]:
        graphs = [each.graph for each in top.modules() if isinstance(each, GraphModule)]
        return [node for graph in graphs for node in graph.nodes if _is_missing(node)]

    if not missing(program.graph_module):
        return program
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    for node in missing(program.graph_module):
        if (part := _written_out(node)) is not None:
            _replace(node, part)
    return program

"""Compares each op with ONNX Runtime, on generated nodes at each opset that changed many ops."""

import copy
import os
import re

import frit
import numpy as np
import onnx
import onnxruntime
import pytest
from frit import onnx_backend
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.onnx.generators import GENERATORS, Dice

OPSETS = [7, 8, 9, 10, 11, 12, 13, 19]
# For each op at each opset. Ops with more to choose get more.
DRAWS = int(os.environ.get("FRIT_ONNX_DRAWS", "2"))
MORE_DRAWS = {
    "Softmax": 3,
    "Resize": 12,
    "Upsample": 4,
    "ConvTranspose": 2,
    "MaxPool": 2,
    "AveragePool": 2,
}

REFUSED = {"MaxRoiPool", "StringNormalizer", "TfIdfVectorizer"}
ORT_ERRORS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)
# Frit refuses strings and the activations that take these. models_test.py has a sparse constant.
NOT_DRAWN = {"activation_alpha", "activation_beta", "value_string", "value_strings", "sparse_value"}


def schema_of(op, opset):
    if not onnx.defs.has(op, opset):
        return None
    schema = onnx.defs.get_schema(op, opset)
    return None if schema.deprecated else schema


OLD_OPS = sorted(
    {s.name for s in onnx.defs.get_all_schemas_with_history() if s.since_version <= 12}
    & {s.name for s in onnx.defs.get_all_schemas() if not s.domain}
)


def as_tensor(value, name=""):
    array = np.asarray(value)
    array = array.astype(np.float32) if array.dtype == np.float64 else array
    return onnx.numpy_helper.from_array(array, name)


def draw(op, opset, seed):
    """A model and its inputs."""
    call, schema = GENERATORS[op](Dice(op, opset, seed)), schema_of(op, opset)
    inputs = {f"x{index}": np.asarray(x) for index, x in enumerate(call.inputs)}
    outputs = [f"y{index}" for index in range(call.outputs)]
    named = {name: value for name, value in call.named.items() if value is not None}
    rest = [i.name if i.name in named else "" for i in schema.inputs[len(inputs) :]]
    attributes = {
        name: as_tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in named.items()
        if name in schema.attributes
    }
    while rest and not rest[-1]:
        rest.pop()
    graph = helper.make_graph(
        onnx.parser.parse_graph(f"g () => () {{ {call.nodes} }}").node
        or [helper.make_node(op, [*inputs, *rest], outputs, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, as_tensor(x).data_type, x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [as_tensor(named[name], name) for name in rest if name],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=9, opset_imports=imports), inputs


def reference(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_equal(outputs, references):
    for actual, expected in zip(outputs, references, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def compare(model, inputs):
    outputs = onnx_backend.prepare(model, kernel_cache=False).run(inputs)
    assert_equal(outputs, reference(model).run(None, inputs))


@pytest.mark.parametrize("op", sorted(GENERATORS))
def test_an_op_matches_onnx_runtime(op):
    problems = []
    for opset in (opset for opset in OPSETS if schema_of(op, opset)):
        for seed in range(DRAWS * MORE_DRAWS.get(op, 1)):
            model, inputs = draw(op, opset, seed)
            try:
                compare(model, inputs)
            except Exception as error:
                graph, cause = onnx.printer.to_text(model.graph), str(error)[:600]
                problems.append(f"opset {opset}, seed {seed}: {graph}\n{cause}")
    assert not problems, f"{len(problems)} differ\n" + "\n\n".join(problems[:3])


def with_sizes(model, inputs):
    """A copy that declares the shapes of these inputs, or leaves every size open."""
    model = copy.deepcopy(model)
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_value = inputs[value.name].shape[axis] if inputs else -1
    return model


def grown(inputs, sizes):
    """With the sizes that are keys of `sizes` replaced, and the elements repeated to fit."""
    return {n: np.resize(x, [sizes.get(size, size) for size in x.shape]) for n, x in inputs.items()}


@pytest.mark.parametrize("op", sorted(GENERATORS))
def test_an_op_with_symbolic_sizes_matches_onnx_runtime(op):
    opset = max(opset for opset in OPSETS if schema_of(op, opset))
    for seed in range(DRAWS // 2 * MORE_DRAWS.get(op, 1)):
        model, inputs = draw(op, opset, seed)
        model = with_sizes(model, None)
        session, compiled = reference(model), onnx_backend.prepare(model, kernel_cache=False)
        assert_equal(compiled.run(inputs), session.run(None, inputs))
        # Growing its logits would give it a choice.
        sizes = () if op == "Multinomial" else (size for x in inputs.values() for size in x.shape)
        for size in sorted(set(sizes)):
            other = grown(inputs, {size: size + 3})
            try:
                expected = session.run(None, other)
            except ORT_ERRORS:
                continue
            if op == "Resize":
                # The generator avoids where the two differ on purpose, but other sizes may not.
                fixed = onnx_backend.prepare(with_sizes(model, other), kernel_cache=False)
                expected = fixed.run(other)
            assert_equal(compiled.run(other), expected)


def test_each_op_of_an_old_opset_is_generated_or_refused():
    assert set(OLD_OPS) == GENERATORS.keys() | REFUSED
    for op in REFUSED:
        node = helper.make_node(op, [], ["y"])
        with pytest.raises(frit.UnsupportedError, match=re.escape(f"{op} at")):
            onnx_backend.run_node(node, [], opset_version=12)


@pytest.mark.parametrize("op", sorted(GENERATORS))
def test_each_attribute_of_an_old_opset_is_generated(op):
    for opset in (opset for opset in range(7, 13) if schema_of(op, opset)):
        missing = schema_of(op, opset).attributes.keys() - NOT_DRAWN
        seeds = iter(range(100))
        while missing and (seed := next(seeds, None)) is not None:
            nodes = draw(op, opset, seed)[0].graph.node
            missing -= {a.name for node in nodes if node.op_type == op for a in node.attribute}
        assert not missing, opset

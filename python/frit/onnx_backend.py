"""Frit as an `onnx.backend.base.Backend`. The module itself can stand for one too."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import onnx
from onnx.backend import base

from frit import _model
from frit._native import Error
from frit._signature import bind

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, model: _model.Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict. The outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = bind(self._model.input_names, listed, {})
        outputs = self._model.run(inputs)
        return base.namedtupledict("Outputs", list(outputs))(*outputs.values())


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`kwargs` are those of `frit.compile`."""
        if device not in ("CPU", "CUDA", "CUDA:0"):
            raise Error(f"the device must be CPU or CUDA, not {device!r}")
        # ONNX's test runner passes its tolerances too.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        options.setdefault("target", device.partition(":")[0].lower())
        # The open file outlives its folder.
        with tempfile.TemporaryDirectory(prefix="frit") as folder:
            path = os.path.join(folder, "model.onnx")
            onnx.save(model, path)
            return BackendRep(_model.compile(path, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(numpy.asarray, inputs), strict=True))
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(
            arrays
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device == "CPU":
            return True
        try:
            cls.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [numpy.float32(1)], device)
        except Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

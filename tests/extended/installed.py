"""Runs models with an installed package, after importing the named modules in that order."""

import importlib.metadata
import sys
from pathlib import Path

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
frit, torch, onnxruntime = modules["frit"], modules["torch"], modules["onnxruntime"]
onnx = importlib.import_module("onnx")
assert frit.__version__ == importlib.metadata.version("frit")

model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Flatten(1))
x = torch.randn(2, 3, 8, 8)
compiled = frit.compile(torch.export.export(model, (x,)), kernel_cache=False)
compiled.save("model.fritx")
for run in (compiled, frit.load("model.fritx"), torch.compile(model, backend="frit")):
    torch.testing.assert_close(run(x), model(x))

text = '<ir_version: 8, opset_import: ["": 12]> g (float[2,3,8,8] x) => (float[2,3,8,8] y) '
onnx.save(onnx.parser.parse_model(text + "{ y = Softmax(x) }"), "model.onnx")
(expected,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x.numpy()})
torch.testing.assert_close(frit.compile("model.onnx")(x.numpy()), expected)

assert "/frit/build-" not in Path("/proc/self/maps").read_text(), "it uses the build environment"
print("works after importing", *modules)

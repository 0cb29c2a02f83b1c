"""The files in an exported workload's directory."""

MODEL = "model.pt2"
ONNX_MODEL = "model.onnx"
INPUTS = "inputs.safetensors"
EXPECTED = "expected.safetensors"
MANIFEST = "manifest.json"

"""How each peer compiles and runs a workload.

Each function imports its own framework, so that a process holds one peer's thread pool.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from benchmarks import files
from benchmarks.accuracy import Array

Runner = Callable[[dict[str, Array]], Sequence[Array]]
Loader = Callable[[Path], Runner]


@dataclass(frozen=True)
class Compiled:
    run: Callable[[], Sequence[object]]
    compile_ms: float


def warmed_up(run: Callable[[], Sequence[object]], compile_start: float) -> Compiled:
    """Compile time includes the first run, where most peers do some or all of their compiling."""
    run()
    return Compiled(run, 1e3 * (time.perf_counter() - compile_start))


def pytorch(name: str, threads: int, use_inductor: bool) -> Compiled:
    import torch

    from benchmarks.held_out import ALL_WORKLOADS

    torch.set_num_threads(threads)
    model, inputs = ALL_WORKLOADS[name].build()
    torch.set_grad_enabled(False)
    start = time.perf_counter()
    if use_inductor:
        model = torch.compile(model, fullgraph=True, dynamic=False)

    def run() -> Sequence[object]:
        outputs = model(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return warmed_up(run, start)


def eager(name: str, directory: Path, threads: int) -> Compiled:
    return pytorch(name, threads, use_inductor=False)


def require_vector_isa() -> None:
    from torch._inductor import cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instruction set and emitted scalar code")


def inductor(name: str, directory: Path, threads: int) -> Compiled:
    from torch._dynamo import config as dynamo_config
    from torch._inductor import config

    config.freezing = True
    dynamo_config.allow_rnn = True
    compiled = pytorch(name, threads, use_inductor=True)
    require_vector_isa()
    return compiled


def onnxruntime_loader(threads: int) -> Loader:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads

    def load(path: Path) -> Runner:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)

    return load


def openvino_compiler(threads: int, precision: str, goal: str) -> Callable[[Path], Any]:
    # Importing OpenVINO reports home, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    # Left alone, OpenVINO computes in bf16 where the processor has it.
    config = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": goal,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    return lambda path: ov.Core().compile_model(path, "CPU", config)


def openvino_loader(threads: int, precision: str = "f32") -> Loader:
    compile_model = openvino_compiler(threads, precision, "LATENCY")

    def load(path: Path) -> Runner:
        infer = compile_model(path).create_infer_request().infer
        return lambda inputs: infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    return load


def from_onnx(load: Loader, directory: Path) -> Compiled:
    inputs = load_file(directory / files.INPUTS)
    start = time.perf_counter()
    run = load(directory / files.ONNX_MODEL)
    return warmed_up(lambda: run(inputs), start)


def onnxruntime(name: str, directory: Path, threads: int) -> Compiled:
    return from_onnx(onnxruntime_loader(threads), directory)


def openvino(name: str, directory: Path, threads: int) -> Compiled:
    return from_onnx(openvino_loader(threads), directory)


def openvino_bf16(name: str, directory: Path, threads: int) -> Compiled:
    return from_onnx(openvino_loader(threads, "bf16"), directory)


def xla(name: str, directory: Path, threads: int) -> Compiled:
    """XLA has no thread setting: it sizes its pool by the processor affinity it inherits."""
    import jax

    from benchmarks.held_out import ALL_WORKLOADS
    from benchmarks.xla_workloads import XLA_WORKLOADS

    model, inputs = ALL_WORKLOADS[name].build()
    arrays = jax.device_put([tensor.detach().numpy() for tensor in [*model.parameters(), *inputs]])
    start = time.perf_counter()
    function = jax.jit(XLA_WORKLOADS[ALL_WORKLOADS[name].model_name])
    return warmed_up(lambda: jax.block_until_ready(jax.tree.leaves(function(*arrays))), start)


PEERS = {
    peer.__name__: peer for peer in [eager, inductor, onnxruntime, openvino, openvino_bf16, xla]
}

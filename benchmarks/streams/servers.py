"""How each contender serves a stream, with its own support for shapes that vary.

Each function imports its own framework, so that a process holds one contender's thread pool.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import files, peers
from benchmarks.accuracy import Array
from benchmarks.results import FRIT, INDUCTOR, OPENVINO
from benchmarks.streams.results import FRIT_EXACT
from benchmarks.streams.traffic import Inputs, Stream
from benchmarks.training_settings import LEARNING_RATE


@dataclass(frozen=True)
class Server:
    # Gives the outputs, or a training step's loss.
    answer: Callable[[Inputs], Sequence[Array]]
    # None where the contender does not say.
    compilations: Callable[[], int | None] = lambda: None


def frit(stream: Stream, directory: Path, threads: int, exact_shapes: bool = False) -> Server:
    import frit

    path = directory / files.MODEL
    options: dict[str, Any] = {"threads": threads, "exact_shapes": exact_shapes}
    if stream.trains:
        trainer = frit.Trainer(path, optimizer="adamw", lr=LEARNING_RATE, **options)
        return Server(lambda x: [trainer.step(*x.values())], lambda: trainer.compilations)
    model = frit.compile(path, **options)
    return Server(lambda x: list(model.run(x).values()), lambda: model.compilations)


def pytorch(stream: Stream, threads: int, prepare: Callable[[Any], Any]) -> Server:
    import torch

    from benchmarks.streams import models
    from benchmarks.training_peers import pytorch_trainer

    torch.set_num_threads(threads)
    torch.set_grad_enabled(stream.trains)
    model = models.build(stream)
    # Convolutions are fastest in this layout, which spreads from the weights to the images.
    run = prepare(model.to(memory_format=torch.channels_last))
    if stream.trains:
        run, _ = pytorch_trainer(run)

    def answer(inputs: Inputs) -> Sequence[Array]:
        outputs = run(*map(torch.from_numpy, inputs.values()))
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return Server(answer)


def eager(stream: Stream, directory: Path, threads: int) -> Server:
    return pytorch(stream, threads, lambda model: model)


def inductor(stream: Stream, directory: Path, threads: int) -> Server:
    import torch
    from torch._dynamo.utils import counters
    from torch._inductor import config
    from torch.fx.experimental import _config as shape_config

    config.freezing = not stream.trains
    # These spare it a compilation for a batch of one, and for sizes that were equal at first.
    # In training the first would make it fix the length, and compile each anew.
    shape_config.backed_size_oblivious = not stream.trains
    shape_config.use_duck_shape = False
    peers.require_vector_isa()
    # Only the axes that do vary are marked, so that it knows all the others.
    examples = [stream.inputs(shape, 0).values() for shape in stream.shapes()]
    varying_axes = [
        [axis for axis in range(same[0].ndim) if len({x.shape[axis] for x in same}) > 1]
        for same in zip(*examples, strict=True)
    ]

    def mark(module: Any, inputs: tuple[Any, ...]) -> None:
        for tensor, axes in zip(inputs, varying_axes, strict=True):
            torch._dynamo.maybe_mark_dynamic(tensor, axes)

    def prepare(model: Any) -> Any:
        compiled = torch.compile(model, fullgraph=True)
        compiled.register_forward_pre_hook(mark)
        return compiled

    answer = pytorch(stream, threads, prepare).answer
    return Server(answer, lambda: counters["stats"]["unique_graphs"])


def onnxruntime(stream: Stream, directory: Path, threads: int) -> Server:
    return Server(peers.onnxruntime_loader(threads)(directory / files.ONNX_MODEL))


def openvino(stream: Stream, directory: Path, threads: int) -> Server:
    return Server(peers.openvino_loader(threads)(directory / files.ONNX_MODEL))


SERVERS: dict[str, Callable[[Stream, Path, int], Server]] = {
    FRIT: frit,
    FRIT_EXACT: partial(frit, exact_shapes=True),
    "eager": eager,
    INDUCTOR: inductor,
    "onnxruntime": onnxruntime,
    OPENVINO: openvino,
}

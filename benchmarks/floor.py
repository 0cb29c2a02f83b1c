"""Estimates a model's least possible time from its work and the machine's peak rates."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_flops(program: ExportedProgram, trains: bool = False) -> int:
    """Counts matrix products and direct convolutions."""
    args, kwargs = program.example_inputs
    # The counter does not see inside the fused attention kernel, or oneDNN's recurrent layers.
    counter = FlopCounterMode(display=False)
    with (
        torch.set_grad_enabled(trains),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        counter,
    ):
        result = program.module()(*args, **kwargs)
        if trains:
            result.backward()
    return counter.get_total_flops()


def count_bytes(program: ExportedProgram, trains: bool = False) -> int:
    """Counts each input, weight and output once, except tables that are only looked up in."""
    read = [
        node
        for node in program.graph.find_nodes(op="placeholder")
        if any(user.target != torch.ops.aten.embedding.default for user in node.users)
    ]
    values = [node.meta["val"] for node in read + program.graph.output_node().all_input_nodes]
    # AdamW reads and writes each weight and its two moments.
    values += 6 * list(program.parameters()) if trains else []
    return sum(value.numel() * value.element_size() for value in values)


@dataclass(frozen=True)
class Peaks:
    flops_per_second: float
    bytes_per_second: float

    def floor_ms(self, flop_count: int, byte_count: int) -> float:
        return 1e3 * max(flop_count / self.flops_per_second, byte_count / self.bytes_per_second)


def best_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=150))


def measure_peaks() -> Peaks:
    size = 1024
    x, weight, product = (torch.randn(size, size) for _ in range(3))
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, size)
    # Which of BLAS and oneDNN is faster depends on the processor's maker.
    gemm_seconds = min(
        best_seconds(lambda: torch.mm(x, weight, out=product)),
        best_seconds(lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")),
    )
    # Updating in place counts all the traffic: a fresh output would be read before it is written.
    target, source = torch.ones(2**26), torch.ones(2**26)
    stream_seconds = best_seconds(lambda: target.add_(source))
    return Peaks(2 * size**3 / gemm_seconds, 3 * target.nbytes / stream_seconds)

"""What a run of the suite measures."""

import statistics
from dataclasses import dataclass, field

from benchmarks.accuracy import TOLERANCE

FRIT = "frit"
# Frit under other settings. They take their turns too, but are no peers.
FRIT_BF16 = "frit_bf16"
FRIT_ONE_THREAD = "frit_one_thread"
# Another build of Frit, such as the last release.
FRIT_BASELINE = "frit_baseline"
FRIT_BACKEND = "frit_backend"
FRITS = (FRIT, FRIT_BASELINE, FRIT_BF16, FRIT_ONE_THREAD, FRIT_BACKEND)
INDUCTOR = "inductor"
OPENVINO = "openvino"
# It is compared only with Frit's bf16.
OPENVINO_BF16 = "openvino_bf16"
NOT_PEERS = (*FRITS, OPENVINO_BF16)


@dataclass(frozen=True)
class Memory:
    peak_rss_bytes: int
    weight_bytes: int
    arena_bytes: int

    @property
    def bound_bytes(self) -> float:
        return 2.2 * self.weight_bytes + self.arena_bytes + 300e6


@dataclass(frozen=True)
class EagerMemory:
    peak_rss_bytes: int
    # With PyTorch imported, and no model yet.
    idle_rss_bytes: int


@dataclass
class Measurement:
    """One contender on one workload. Only Frit reports its memory and kernels."""

    compile_ms: float | None = None
    error: float | None = None
    tolerance: float = TOLERANCE
    failure: str | None = None
    slice_medians_ms: list[float] = field(default_factory=list)
    memory: Memory | None = None
    # What any contender holds on a GPU from one training step to the next.
    gpu_bytes: int | None = None
    kernels: list[dict[str, object]] = field(default_factory=list)

    @property
    def is_correct(self) -> bool:
        return self.failure is None and self.error is not None and self.error <= self.tolerance

    @property
    def median_ms(self) -> float | None:
        return statistics.median(self.slice_medians_ms) if self.is_correct else None


@dataclass(frozen=True)
class WorkloadResult:
    name: str
    kind: str
    floor_ms: float
    measurements: dict[str, Measurement]
    eager_memory: EagerMemory | None = None

    def median_ms(self, contender: str) -> float | None:
        return self.measurements.get(contender, Measurement()).median_ms

    def fastest_peer_ms(self) -> float | None:
        peers = [self.median_ms(name) for name in self.measurements if name not in NOT_PEERS]
        return min((median for median in peers if median is not None), default=None)

"""What a run of one stream measures."""

import statistics
from dataclasses import dataclass, field

from benchmarks.accuracy import TOLERANCE
from benchmarks.results import FRIT

# Frit with `exact_shapes`, which serves only single shapes.
FRIT_EXACT = "frit_exact"


@dataclass
class Served:
    """One contender on one stream, from cold."""

    # One for each request. The first is not counted.
    times_ms: list[float] = field(default_factory=list)
    compilations: int | None = None
    error: float = 0.0
    tolerance: float = TOLERANCE
    failure: str | None = None

    @property
    def is_correct(self) -> bool:
        return self.failure is None and self.error <= self.tolerance

    @property
    def mean_ms(self) -> float | None:
        return statistics.fmean(self.times_ms[1:]) if self.is_correct else None

    @property
    def slowest_ms(self) -> float | None:
        return max(self.times_ms[1:]) if self.is_correct else None


@dataclass(frozen=True)
class OneShape:
    shape: tuple[int, ...]
    generic_ms: float
    exact_ms: float


@dataclass(frozen=True)
class Growth:
    num_shapes: int
    bytes_after_all: int
    bytes_for_largest: int


@dataclass
class StreamResult:
    name: str
    served: dict[str, Served]
    # The rest is of Frit alone.
    new_shape_costs_ms: list[float] = field(default_factory=list)
    single_shapes: list[OneShape] = field(default_factory=list)
    growth: Growth | None = None
    failure: str | None = None

    @property
    def frit_is_correct(self) -> bool:
        return self.failure is None and self.served.get(FRIT, Served()).is_correct

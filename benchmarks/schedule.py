"""Times contenders in turns, so that a change in the machine's speed affects them all alike."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Protocol

from benchmarks.results import Measurement

SLICE_SECONDS = 0.25


class ContenderError(Exception):
    pass


class Contender(Protocol):
    def start(self) -> Measurement:
        """Compiles from cold and checks the outputs."""

    def time_slice(self, seconds: float) -> float:
        """Returns the median run time in milliseconds. Between calls, the contender is idle."""

    def close(self) -> None: ...


def measure_in_turns(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Measurement]:
    measurements = {}
    with ExitStack() as cleanup:
        for name, contender in contenders.items():
            cleanup.callback(contender.close)
            try:
                measurements[name] = contender.start()
            except ContenderError as error:
                measurements[name] = Measurement(failure=str(error))
        for _ in range(rounds):
            for name, measurement in measurements.items():
                if not measurement.is_correct:
                    continue
                try:
                    measurement.slice_medians_ms.append(contenders[name].time_slice(SLICE_SECONDS))
                except ContenderError as error:
                    measurement.failure = str(error)
    return measurements

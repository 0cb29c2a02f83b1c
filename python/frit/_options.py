"""The options of a compilation, as the extension reads them."""

import dataclasses
from collections.abc import Iterable

from frit._native import Error

Names = str | Iterable[str]


@dataclasses.dataclass(frozen=True)
class Options:
    target: str = "cpu"
    arch: str = ""
    threads: int = 0
    allow_tf32: bool = False
    kernel_cache: bool = True
    # None means the default pipeline, which the fields below choose and change.
    passes: tuple[str, ...] | None = None
    is_training: bool = False
    enable_passes: str = ""
    disable_passes: str = ""

    def __post_init__(self) -> None:
        for name in ("target", "arch"):
            if not isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        if self.threads < 0:
            raise Error(f"threads must be at least 0, not {self.threads}")

    def with_passes(self, passes: Names | None, enable: Names, disable: Names) -> "Options":
        enable, disable = ",".join(split(enable)), ",".join(split(disable))
        if passes is not None and (enable or disable):
            raise Error("precision, enable_passes and disable_passes cannot go with passes")
        names = None if passes is None else split(passes)
        return dataclasses.replace(self, passes=names, enable_passes=enable, disable_passes=disable)


def split(names: Names) -> tuple[str, ...]:
    """A string has ',' between its names, as on the command line."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return tuple(names)


def check_precision(precision: str) -> None:
    if precision not in ("f32", "bf16"):
        raise Error(f"precision must be 'f32' or 'bf16', not {precision!r}")


def passes_for(precision: str) -> tuple[str, ...]:
    check_precision(precision)
    return ("MixedPrecision",) if precision == "bf16" else ()


def is_training(pipeline: str) -> bool:
    if pipeline not in ("inference", "training"):
        raise Error(f"pipeline must be 'inference' or 'training', not {pipeline!r}")
    return pipeline == "training"

"""The options of a compilation, as the extension reads them."""

import dataclasses
import math
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from frit import _arrays, _native, _pickling
from frit._native import Error

Names = str | Iterable[str]

DEFAULT_CACHE_SIZE = 16
DEFAULT_DETERMINISTIC_MEGABYTES = 256


@dataclasses.dataclass(frozen=True)
class Options:
    target: str = "cpu"
    arch: str = ""
    threads: int = 0
    allow_tf32: bool = False
    kernel_cache: bool = True
    exact_shapes: bool = False
    # The most compilations that a model keeps for each entry point.
    cache_size: int = DEFAULT_CACHE_SIZE
    autotune: bool = False
    deterministic_megabytes: int = DEFAULT_DETERMINISTIC_MEGABYTES
    # None means the default pipeline, which the fields below choose and change.
    passes: tuple[str, ...] | None = None
    is_training: bool = False
    enable_passes: str = ""
    disable_passes: str = ""
    quantize: str = ""
    quantize_skip: tuple[str, ...] = ()
    # Packed, so that the options can be pickled.
    calibration: _pickling.Tensors | None = None
    memory_budget: int | None = None

    def __post_init__(self) -> None:
        for name in ("target", "arch"):
            if not isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        check_integer("threads", self.threads, least=0)
        check_flag("allow_tf32", self.allow_tf32)
        check_flag("autotune", self.autotune)
        check_integer("deterministic_megabytes", self.deterministic_megabytes, least=0)
        check_flag("kernel_cache", self.kernel_cache)
        check_flag("exact_shapes", self.exact_shapes)
        check_integer("cache_size", self.cache_size, least=1)
        if self.memory_budget is not None:
            check_integer("memory_budget", self.memory_budget, least=0)

    def with_passes(self, passes: Names | None, enable: Names, disable: Names) -> "Options":
        enable, disable = (
            ",".join(split(enable, "enable_passes")),
            ",".join(split(disable, "disable_passes")),
        )
        if passes is not None and (enable or disable):
            raise Error("precision, enable_passes and disable_passes cannot go with passes")
        names = None if passes is None else split(passes, "passes")
        return dataclasses.replace(self, passes=names, enable_passes=enable, disable_passes=disable)

    def with_quantization(self, quantize: str | None, skip: Names, calibration: Any) -> "Options":
        if quantize not in (None, "int8", "int4"):
            raise Error(f"quantize must be None, 'int8' or 'int4', not {quantize!r}")
        return dataclasses.replace(
            self,
            quantize=quantize or "",
            quantize_skip=split(skip, "quantize_skip"),
            calibration=None if calibration is None else _packed_examples(calibration),
        )

    def examples(self) -> _native.Tensors:
        return _pickling.unpack_tensors(self.calibration or [])


def _packed_examples(calibration: Any) -> _pickling.Tensors:
    if isinstance(calibration, str | bytes | os.PathLike):
        examples = _native.read_examples(os.fsencode(calibration))
    else:
        # A tensor with no name is for the model's only input.
        named = calibration if isinstance(calibration, Mapping) else {"": calibration}
        examples = _arrays.copy_in(named)
    if not (packed := _pickling.pack_tensors(examples)):
        raise Error("the calibration holds no tensor")
    return packed


def split(names: Names, option: str = "names") -> tuple[str, ...]:
    """A string has ',' between its names, as on the command line."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    items = tuple(names) if isinstance(names, Iterable) else (None,)
    if isinstance(names, Mapping) or not all(isinstance(item, str) for item in items):
        raise TypeError(f"{option} must be a str or a list of them, not {names!r}")
    return items


def check_path(name: str, value: Any, others: tuple[type, ...] = ()) -> None:
    if value is not None and not isinstance(value, (str, bytes, os.PathLike, *others)):
        wanted = "a path or a dict" if others else "a path"
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_flag(name: str, value: Any) -> bool:
    # Any other value would be misread: the string "false" counts as True.
    if isinstance(value, str | Iterable) or value not in (False, True, None):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_integer(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None
    if least is not None and number < least:
        raise Error(f"{name} must be at least {least}, not {number}")
    return number


def check_number(name: str, value: Any, below: float | None = math.inf) -> float:
    """It must be at least 0. A tensor of one element will do."""
    if not hasattr(value, "__float__") or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    number = float(value)
    if not number >= 0 or (below is not None and number >= below):
        limit = {None: "", math.inf: " and finite"}.get(below, f" and below {below}")
        raise Error(f"{name} must be at least 0{limit}, not {number}")
    return number


def check_precision(precision: str) -> str:
    if precision not in ("f32", "bf16"):
        raise Error(f"precision must be 'f32' or 'bf16', not {precision!r}")
    return precision


def passes_for(precision: str) -> tuple[str, ...]:
    check_precision(precision)
    return ("MixedPrecision",) if precision == "bf16" else ()


def is_training(pipeline: str) -> bool:
    if pipeline not in ("inference", "training"):
        raise Error(f"pipeline must be 'inference' or 'training', not {pipeline!r}")
    return pipeline == "training"

"""Frit's targets and passes, and what the passes make of a model."""

from collections.abc import Mapping
from typing import Any

from frit import _arrays, _native
from frit._options import Names, Options, check_flag, is_training, split
from frit._source import ModelLike, Source


def targets() -> list[str]:
    """What this build of Frit can compile for."""
    return _native.targets()


def passes(pipeline: str | None = None, target: str = "cpu") -> list[str]:
    """Every pass, or those of the "inference" or "training" pipeline in order."""
    if pipeline is None:
        return _native.all_passes()
    return _native.pipeline(Options(target, is_training=is_training(pipeline)))


def ir(
    model: ModelLike,
    target: str = "cpu",
    *,
    inputs: Mapping[str, Any] | None = None,
    exact_shapes: bool = False,
    fetch: Names = (),
    passes: Names | None = None,
    enable_passes: Names = (),
    disable_passes: Names = (),
    elide_above: int | None = 1024,
) -> str:
    """The model's text IR after the inference pipeline or `passes`. With `[]` it is as imported.

    It starts with the symbols and the guards. `inputs` gives the symbols their hints, or with
    `exact_shapes` their values. A constant of more than `elide_above` elements prints as `{...}`.
    """
    options = Options(target).with_passes(passes, enable_passes, disable_passes)
    source = Source(model, fetch=split(fetch))
    examples = None if inputs is None else _arrays.copy_in(inputs)
    program = source.load(examples, symbolic=not check_flag("exact_shapes", exact_shapes))
    return _native.text(program, options, elide_above)

"""The options of training, which a checkpoint keeps as the flags of `frit train`."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from frit._native import Error
from frit._options import check_flag, check_integer, check_number, check_precision, split

_BETAS = (0.9, 0.999)
# This is distinct from None, which asks for the default even when a checkpoint has another value.
NOT_GIVEN: Any = ...

_UNUSED_BY = {
    "sgd": ("betas", "eps"),
    "none": ("betas", "eps", "momentum", "nesterov", "weight_decay", "no_decay", "groups"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings in the form that the extension module reads."""

    optimizer: str = "adamw"
    lr: float = 1e-3
    weight_decay: float | None = None
    momentum: float = 0.0
    nesterov: bool = False
    betas: tuple[float, ...] = _BETAS
    eps: float = 1e-8
    no_decay: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()
    accumulate: int = 1
    clip_norm: float | None = None
    precision: str = "f32"
    seed: int = 0
    # As the flag has them.
    groups: str = ""
    loss: str = ""
    quantize: str = ""
    quantize_skip: tuple[str, ...] = ()
    # A checkpoint keeps none of these.
    metrics: tuple[str, ...] = ()
    shard_optimizer: bool = False
    rank: int = 0
    ranks: int = 1


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
            raise Error(f"{name} must be {listed}, not {value!r}")
        return str(value)

    return check


def _check_betas(name: str, value: Any) -> tuple[float, ...]:
    if not hasattr(value, "__len__") or len(value) != 2:
        raise Error(f"{name} must be two numbers, not {value!r}")
    return tuple(check_number(f"each of {name}", beta, below=1) for beta in value)


def _check_clip_norm(name: str, value: Any) -> float:
    if (norm := check_number(name, value, below=None)) == 0:
        raise Error(f"{name} must be above 0")
    return norm


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "optimizer": _one_of("sgd", "adam", "adamw", "none"),
    "loss": _one_of("cross_entropy", "mse"),
    "quantize": _one_of("int8", "int4"),
    "groups": lambda _, value: value,
    "betas": _check_betas,
    "clip_norm": _check_clip_norm,
    "nesterov": check_flag,
    "seed": lambda name, value: check_integer(name, value) % 2**64,
    "accumulate": lambda name, value: check_integer(name, value, least=1),
    "precision": lambda _, value: check_precision(value),
    **dict.fromkeys(
        ("no_decay", "freeze", "quantize_skip"), lambda name, value: split(value, name)
    ),
}
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("lr", "weight_decay", "momentum", "eps"), float),
    **dict.fromkeys(("optimizer", "precision", "no_decay", "freeze"), str),
    **dict.fromkeys(("groups", "loss", "quantize", "quantize_skip"), str),
    **dict.fromkeys(("accumulate", "seed"), int),
    "nesterov": "true".__eq__,
    "clip_norm": lambda text: float(text) or None,
}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the options, and returns those that are given."""
    return {
        name: None if value is None else _CHECKS.get(name, check_number)(name, value)
        for name, value in options.items()
        if value is not NOT_GIVEN
    }


def settings_from(options: Mapping[str, Any]) -> Settings:
    optimizer = options.get("optimizer", Settings.optimizer)
    for name in _UNUSED_BY.get(optimizer, ("momentum", "nesterov")):
        if name in options:
            raise Error(f"the optimizer {optimizer} does not take {name}")
    if options.get("nesterov") and not options.get("momentum"):
        raise Error("nesterov needs a momentum")
    return Settings(**options)


def _patterns_of(params: Any, names: Mapping[int, str]) -> list[str]:
    patterns: list[str] = []
    is_one = isinstance(params, str) or hasattr(params, "requires_grad")
    for each in [params] if is_one else params:
        if isinstance(each, str):
            patterns += split(each)
        elif id(each) not in names:
            raise Error("a group's params must be patterns of names, or the module's parameters")
        elif each.requires_grad:
            patterns.append(re.sub(r"[][*?\\,;]", "?", names[id(each)]))
    return patterns


def without_own_rates(groups: Any) -> Any:
    """For a trainer whose rate is a checkpoint's, which a schedule may have changed."""
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        return groups
    listed = list(groups)
    if any(isinstance(group, Mapping) and "lr" in group for group in listed):
        raise Error(
            "a group's lr is relative to the trainer's, so with resume give lr too, or leave out "
            "groups to keep the checkpoint's"
        )
    return listed


def groups_as_flag(groups: Any, options: Mapping[str, Any], names: Mapping[int, str]) -> str:
    """`names` are those of a module's parameters, by their ids."""
    if isinstance(groups, str):
        return groups
    optimizer, written = options.get("optimizer", Settings.optimizer), []
    for group in groups if isinstance(groups, Iterable) else [None]:
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError("groups must be a list of dicts that have 'params', as in torch.optim")
        own = {name: value for name, value in group.items() if name != "params"}
        for name in own:
            if name not in ("lr", "weight_decay", "momentum", "betas", "eps"):
                raise Error(f"a group takes lr, weight_decay, momentum, betas and eps, not {name}")
        own = checked(own)
        settings_from({**own, "optimizer": optimizer})
        if "lr" in own:
            if (common := options.get("lr", Settings.lr)) == 0:
                raise Error("a group's lr follows the trainer's, which therefore cannot start at 0")
            own["lr_scale"] = own.pop("lr") / common
        if patterns := _patterns_of(group["params"], names):
            settings = ",".join(f"{name}={text}" for name, text in as_flags(own).items())
            written.append(f"{','.join(patterns)}:{settings}")
    return ";".join(written)


def as_flags(options: Mapping[str, Any]) -> dict[str, str]:
    flags = {}
    for name, value in options.items():
        if name == "betas":
            flags["beta1"], flags["beta2"] = map(str, value)
        else:
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            flags[name] = text.lower() if isinstance(value, bool) else text
    return flags


def from_flags(flags: Mapping[str, str]) -> dict[str, Any]:
    """Leaves out the flags for batches and schedules, which a Python caller handles itself."""
    try:
        options = {name: _PARSERS[name](text) for name, text in flags.items() if name in _PARSERS}
        if flags.keys() & {"beta1", "beta2"}:
            options["betas"] = [float(flags.get(f"beta{n + 1}", _BETAS[n])) for n in (0, 1)]
    except ValueError as error:
        raise Error(f"the checkpoint's settings are damaged: {error}") from None
    return checked(options)

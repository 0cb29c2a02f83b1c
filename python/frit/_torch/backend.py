"""The entry point: PyTorch traces forward and backward, and Frit compiles each."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd

from frit import _native
from frit._native import Error
from frit._options import Options, passes_for
from frit._torch.decompositions import decompositions
from frit._torch.partition import compile_regions


@dataclasses.dataclass(frozen=True)
class _Settings:
    target: str = "cpu"
    arch: str = ""
    # Zero means PyTorch's own number.
    threads: int = 0
    precision: str = "f32"
    allow_tf32: bool = False
    strict: bool = False
    freeze: bool = False


def _settings_from(options: Mapping[str, Any]) -> _Settings:
    known = [field.name for field in dataclasses.fields(_Settings)]
    for name in options:
        if name not in known:
            raise Error(f"unknown option {name!r}; the options are {', '.join(known)}")
    return _Settings(**options)


def _compile(
    settings: _Settings, is_training: bool, module: torch.fx.GraphModule, _inputs: Sequence[Any]
) -> Callable[..., Any]:
    threads = settings.threads or torch.get_num_threads()
    options = Options(
        settings.target, settings.arch, threads, settings.allow_tf32, is_training=is_training
    ).with_passes(None, passes_for(settings.precision), ())
    _native.pipeline(options)
    frozen = set()
    if settings.freeze and not is_training:
        traced = torch._guards.TracingContext.get().fw_metadata
        inputs = module.graph.find_nodes(op="placeholder")
        changing = traced.mutated_inp_runtime_indices
        frozen = {inputs[index] for index in traced.static_input_indices if index not in changing}
    compile_regions(module, options, settings.strict, frozen)
    return make_boxed_func(module.forward)


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise Error(f"the frit backend has no mode {mode!r}: it takes only options")
    settings = _settings_from(options or {})
    training = functools.partial(_compile, settings, True)
    return aot_autograd(
        fw_compiler=training,
        bw_compiler=training,
        inference_compiler=functools.partial(_compile, settings, False),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, inputs)

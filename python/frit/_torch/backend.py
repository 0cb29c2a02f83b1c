"""The entry point: PyTorch traces forward and backward, and Frit compiles each."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import CheckpointPolicy

from frit import _arrays, _memory, _native, _warnings
from frit._native import Error, UnsupportedError
from frit._options import (
    DEFAULT_DETERMINISTIC_MEGABYTES,
    Options,
    check_flag,
    check_integer,
    passes_for,
)
from frit._torch import attention, guards, kernels, writes
from frit._torch.decompositions import decompositions
from frit._torch.gpu_decompositions import for_gpu
from frit._torch.partition import compile_regions, owner_of
from frit._torch.shortcut import direct_call
from frit._torch.strides import make_resized_signals_contiguous, with_eagers_strides
from frit._torch.translation import STRIDED, Compilation


@dataclasses.dataclass(frozen=True)
class _Settings:
    # None means that of the tensors.
    target: str | None = None
    arch: str = ""
    # Zero means PyTorch's own number.
    threads: int = 0
    precision: str = "f32"
    allow_tf32: bool = False
    autotune: bool = False
    # None means no limit under `torch.use_deterministic_algorithms`, and otherwise the default.
    deterministic_megabytes: int | None = None
    strict: bool = False
    freeze: bool = False

    def __post_init__(self) -> None:
        check_integer("threads", self.threads or 0, least=0)
        check_flag("strict", self.strict)
        check_flag("freeze", self.freeze)


def _settings_from(options: Mapping[str, Any]) -> _Settings:
    known = [field.name for field in dataclasses.fields(_Settings)]
    for name in options:
        if name not in known:
            raise Error(f"unknown option {name!r}; the options are {', '.join(known)}")
    return _Settings(**options)


def _device_of(
    module: torch.fx.GraphModule, inputs: Sequence[Any], target: str | None
) -> torch.device:
    """The first GPU that the graph has a tensor on, unless the target is no GPU."""
    values = [*inputs, *(node.meta.get("example_value") for node in module.graph.nodes)]
    gpus = (x.device for x in values if torch.is_tensor(x) and x.is_cuda)
    return next(gpus if target in (None, "cuda") else iter(()), torch.device("cpu"))


def _has_explicit_offset(node: torch.fx.Node) -> bool:
    position = 3 if node.target is STRIDED[0] else 4
    return (node.args[position:] or [node.kwargs.get("storage_offset")])[0] is not None


def _shares_storage(inputs: Sequence[Any]) -> bool:
    tensors = [x for x in inputs if torch.is_tensor(x) and x.layout == torch.strided]
    return len({x.untyped_storage()._cdata for x in tensors}) < len(tensors)


def _input_names(graph: torch.fx.Graph, traced: torch.fx.Graph) -> list[str]:
    """The inputs' names in the model's code, unless PyTorch has merged some inputs."""
    own, originals = (each.find_nodes(op="placeholder") for each in (graph, traced))
    if len(own) != len(originals):
        return [node.name for node in own]
    return [node.name.lower().removeprefix("l_").removesuffix("_") for node in originals]


def _checking_memory(
    run: Callable[..., Any], names: list[str], changed: set[int]
) -> Callable[..., Any]:
    """PyTorch copes with inputs that share memory only if they did so when it traced them."""

    def checked(*args: Any) -> Any:
        _memory.check_apart(names, args, changed)
        return run(*args)

    return checked


def _partition(module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    # Save random results. Under `checkpoint`, PyTorch would draw them again by restoring its own
    # generator, which does not give Frit's numbers.
    for node in module.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_random and "recompute" in node.meta:
            for saved in [node] if torch.is_tensor(node.meta["val"]) else [node, *node.users]:
                saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    attention.save_packed_operands(module.graph)
    return min_cut_rematerialization_partition(module, *args, **kwargs)


class _Compiler:
    """Compiles the forward and backward graphs that PyTorch makes from one of Dynamo's."""

    def __init__(
        self, settings: _Settings, module: torch.fx.GraphModule, inputs: Sequence[Any]
    ) -> None:
        self._settings = settings
        self._module = module
        self.device = _device_of(module, inputs, settings.target)
        self._is_deterministic = torch.are_deterministic_algorithms_enabled()
        self._default_dtype = _arrays.default_float()
        self._shares_storage = _shares_storage(inputs)
        self.depends_on_offsets = False
        self.direct_call: Callable[..., Any] | None = None

    def forward(
        self, is_training: bool, module: torch.fx.GraphModule, _inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        traced = torch._guards.TracingContext.get().fw_metadata
        changed = set(traced.mutated_inp_runtime_indices)
        self.depends_on_offsets |= bool(changed) and self._shares_storage
        self.depends_on_offsets |= self._has_traced_offsets(module.graph, is_training)
        inputs = module.graph.find_nodes(op="placeholder")
        if is_training and changed:
            writes.save_copies_of({inputs[i] for i in changed}, module.graph, traced.num_forward)
        frozen = set()
        if self._settings.freeze and not is_training:
            frozen = {inputs[i] for i in traced.static_input_indices if i not in changed}
        compile_regions(module, self._compilation(is_training), frozen)
        if not is_training:
            self.direct_call = direct_call(module, self._module, traced)
        if not changed:
            return make_boxed_func(module.forward)
        names = _input_names(module.graph, self._module.graph)
        return make_boxed_func(_checking_memory(module.forward, names, changed))

    def backward(self, module: torch.fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        compile_regions(module, self._compilation(is_training=True), set())
        return make_boxed_func(module.forward)

    def _compilation(self, is_training: bool) -> Compilation:
        settings = self._settings
        threads = settings.threads or torch.get_num_threads()
        arch, megabytes = settings.arch, settings.deterministic_megabytes
        if not arch and self.device.type == "cuda":
            arch = "sm_{}{}".format(*torch.cuda.get_device_capability(self.device))
        if megabytes is None:
            megabytes = sys.maxsize if self._is_deterministic else DEFAULT_DETERMINISTIC_MEGABYTES
        options = Options(
            self.device.type if settings.target is None else settings.target,
            arch,
            threads,
            settings.allow_tf32,
            autotune=settings.autotune,
            deterministic_megabytes=megabytes,
            is_training=is_training,
        ).with_passes(None, passes_for(settings.precision), ())
        _native.pipeline(options)
        return Compilation(options, settings.strict, self._default_dtype, self.device)

    def _has_traced_offsets(self, graph: torch.fx.Graph, is_training: bool) -> bool:
        """Whether the graph may have an input's storage offset as a constant."""
        calls_it = any("as_strided" in str(node.target) for node in self._module.graph.nodes)
        strided = [n for n in graph.nodes if n.target in STRIDED and _has_explicit_offset(n)]
        for node in strided:
            owner = owner_of(node.args[0])
            if "_scatter" in str(owner.target):
                return True
            # PyTorch runs a view that the model itself takes, so only that view's gradient is
            # compiled.
            is_own_view = node.target is STRIDED[0] and calls_it
            if owner.op == "placeholder" and (is_training or not is_own_view):
                return True
        return False


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise Error(f"the frit backend has no mode {mode!r}: it takes only options")
    settings = _settings_from(options or {})
    if write := writes.write_to_expanded(module.graph):
        reason = f"'{write.name}' writes to an expanded tensor, which PyTorch traces wrongly"
        if settings.strict:
            raise UnsupportedError(reason)
        _warnings.warn_of_fallback("expanded", f"this graph runs in PyTorch: {reason}")
        return module.forward
    compiler = _Compiler(settings, module, inputs)
    make_resized_signals_contiguous(module)
    is_on_gpu = compiler.device.type == "cuda"
    table = for_gpu(decompositions()) if is_on_gpu and torch.is_grad_enabled() else decompositions()
    trace = aot_autograd(
        fw_compiler=functools.partial(compiler.forward, True),
        bw_compiler=compiler.backward,
        inference_compiler=functools.partial(compiler.forward, False),
        decompositions=with_eagers_strides(table),
        partition_fn=_partition,
    )
    with (
        kernels.corrected(),
        attention.kept_whole(module) if is_on_gpu else contextlib.nullcontext(),
    ):
        compiled = trace(module, inputs)
    if compiler.depends_on_offsets:
        guards.guard_storage_offsets(module, inputs)
    guards.guard_signs_of_zeros()
    return compiler.direct_call or compiled

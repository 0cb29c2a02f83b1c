"""NumPy's arrays and PyTorch's tensors, without importing PyTorch."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy

from frit import _gpus, _native

DTYPE_NAMES = {
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}


def has_torch_tensor(values: Iterable[Any]) -> bool:
    if torch := sys.modules.get("torch"):
        for value in values:
            if isinstance(value, torch.Tensor):
                return True
    return False


def default_float() -> str:
    torch = sys.modules.get("torch")
    name = str(torch.get_default_dtype()).removeprefix("torch.") if torch else "float32"
    return next(dtype for dtype in DTYPE_NAMES if DTYPE_NAMES[dtype] == name)


def allocator(
    dtype: str, shape: Sequence[int], is_torch: bool, gpu: int = _gpus.HOST
) -> Callable[[], Any]:
    name = DTYPE_NAMES[dtype]
    if is_torch or gpu != _gpus.HOST:
        torch = importlib.import_module("torch")
        device = torch.device("cpu") if gpu == _gpus.HOST else torch.device("cuda", gpu)
        options = {"dtype": getattr(torch, name), "device": device}
        return functools.partial(torch.empty, tuple(shape), **options)
    if dtype == "bf16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise _native.Error("NumPy has no bf16: install ml_dtypes, or use PyTorch") from None
    return functools.partial(numpy.empty, tuple(shape), numpy.dtype(name))


def is_complex(value: Any) -> bool:
    return bool(value.is_complex() if has_torch_tensor([value]) else numpy.iscomplexobj(value))


def as_pairs(value: Any) -> Any:
    """Frit holds a complex array as a real one with a last axis of two. Any other is unchanged."""
    if not is_complex(value):
        return value
    if has_torch_tensor([value]):
        return sys.modules["torch"].view_as_real(value.resolve_conj())
    array = numpy.asarray(value)
    return array[..., None].view(array.real.dtype)


def as_complex(pairs: Any) -> Any:
    if has_torch_tensor([pairs]):
        return sys.modules["torch"].view_as_complex(pairs)
    # NumPy has no complex halves.
    pairs = pairs.astype(numpy.promote_types(pairs.dtype, "f4"), copy=False)
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def copy_in(tensors: Mapping[str, Any]) -> _native.Tensors:
    names = list(tensors)
    values = [as_pairs(_gpus.on_host(value)) for value in tensors.values()]
    return _native.copy_tensors(names, _native.view(values, names))


def copy_out(
    tensors: _native.Tensors, is_torch: bool, is_wanted: Callable[[str], bool]
) -> dict[str, Any]:
    arrays = {}
    for name, dtype, shape in _native.list_tensors(tensors):
        if is_wanted(name):
            arrays[name] = allocator(dtype, shape, is_torch)()
            _native.copy_tensor_out(tensors, name, arrays[name])
    return arrays


def _export_numpy(array: Any) -> tuple[object, str | None]:
    dtype = None
    if array.dtype.name == "bfloat16":
        array, dtype = array.view(numpy.int16), "bf16"
    elif array.dtype.kind not in "biufc":
        return None, f"the dtype {array.dtype} is not supported"
    try:
        return array.__dlpack__(max_version=(1, 0)), dtype
    except (BufferError, TypeError):
        # DLPack refuses a foreign byte order, strides that are not whole elements and, before NumPy
        # 2.1, read-only memory. A copy has none of those.
        return array.astype(array.dtype.newbyteorder("=")).__dlpack__(), dtype


def _export_torch(tensor: Any) -> tuple[object, str | None]:
    tensor = tensor.detach().resolve_neg()
    tensor = tensor.clone() if tensor._is_zerotensor() else tensor
    if tensor.is_cuda:
        # `__dlpack__` would make another stream wait for it.
        return sys.modules["torch"]._C._to_dlpack(tensor), None
    return tensor.__dlpack__(), None


def _adapt(value: Any) -> tuple[object, str | None]:
    """Returns a DLPack capsule and any dtype to read it as, or else None and the reason."""
    try:
        if isinstance(value, numpy.ndarray | numpy.generic | int | float):
            return _export_numpy(numpy.asarray(value))
        if has_torch_tensor([value]):
            return _export_torch(value)
        if hasattr(value, "__dlpack__"):
            return value.__dlpack__(max_version=(1, 0)), None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        return None, str(error)
    return None, f"expected an array, a tensor or a number, not {type(value).__name__}"


_native.set_adapter(_adapt, _gpus.as_dense_tensor)

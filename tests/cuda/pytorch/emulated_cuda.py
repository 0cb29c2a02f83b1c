"""Gives a CPU build of PyTorch CUDA tensors in the host's memory, and Frit its emulation.

Import it before PyTorch. PyTorch's ops on them run on its CPU kernels, once the work that Frit has
queued on the current stream is done. So a call on another stream, or one that is never enqueued,
leaves its outputs unwritten.
"""

import contextlib
import ctypes
import functools
import importlib.util
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_NATIVE = Path("tests/cuda/pytorch/isolated/_native.abi3.so").absolute()

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(
        [
            "c++",
            "-std=c++20",
            "-shared",
            "-fPIC",
            "-w",
            Path(__file__).with_name("pretend_cuda.cc"),
            f"-I{sys.prefix}/include",
            f"-L{sys.prefix}/lib",
            f"-Wl,-rpath,{sys.prefix}/lib",
            "-ltorch_cpu",
            "-lc10",
            f"-o{folder}/pretend.so",
        ],
        check=True,
    )
    ctypes.CDLL(f"{folder}/pretend.so")

# The emulation needs it, and only Bazel knows where it is.
ctypes.CDLL(next(Path("../boost_context/lib").absolute().iterdir()))
_spec = importlib.util.spec_from_file_location("frit._native", _NATIVE)
sys.modules["frit._native"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["frit._native"])
driver = ctypes.CDLL(_NATIVE)
driver.FritTestNewStream.restype = ctypes.c_void_p

import torch  # noqa: E402
from torch.utils._python_dispatch import _disable_current_modes  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Current(threading.local):
    def __init__(self):
        self.streams = {}


_current = _Current()
# Queued work may use memory that PyTorch has freed, which a GPU's stream order makes safe.
_never_freed = []


def _relabelled(x, device):
    """The same memory, and all of its storage, as if it were on that device."""
    length = x.untyped_storage().nbytes() // x.element_size()
    as_strided = torch.ops.aten.as_strided.default._op_dk
    whole = as_strided(torch._C.DispatchKey.CPU, x, [length], [1], 0)
    capsule = torch._C._to_dlpack(whole)
    # A DLTensor starts with its address, the kind of its device, and that device's number.
    fields = (ctypes.c_int32 * 4).from_address(_capsule_contents(capsule, b"dltensor"))
    fields[2], fields[3] = _DLPACK_DEVICES[device.type], device.index or 0
    return as_strided(
        torch._C.DispatchKey.CPU,
        torch._C._from_dlpack(capsule),
        x.shape,
        x.stride(),
        x.storage_offset(),
    )


def _on_cpu_kernel(op, *args, **kwargs):
    if op.is_view or op is torch.ops.aten._unsafe_view.default:
        return op._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)
    places = [x.device if torch.is_tensor(x) else x for x in tree_leaves((args, kwargs))]
    device = next(x for x in places if isinstance(x, torch.device) and x.type == "cuda")
    if not op.name().startswith("aten::empty"):
        driver.FritTestFinishStream(
            device.index or 0, ctypes.c_void_p(_current.streams.get(device.index or 0, 0))
        )
    originals = {}

    def to_cpu(x):
        # An op may resize an empty result, and a borrowed storage cannot grow.
        if torch.is_tensor(x) and x is kwargs.get("out") and x.numel() == 0:
            return torch.empty(0, dtype=x.dtype, device="cpu")
        if torch.is_tensor(x):
            view = _relabelled(x, torch.device("cpu")) if x.is_cuda else x
            originals[id(view)] = view, x
            return view
        return torch.device("cpu") if isinstance(x, torch.device) else x

    def to_gpu(x):
        if not torch.is_tensor(x):
            return x
        if id(x) in originals:
            return originals[id(x)][1]
        _never_freed.append(x)
        if (out := kwargs.get("out")) is not None:
            out.data = _relabelled(x, device)
            return out
        return _relabelled(x, device)

    with _disable_current_modes(), torch.no_grad():
        return tree_map(to_gpu, op(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs)))


_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(_on_cpu_kernel, "CUDA")
_overrides = torch.library.Library("aten", "IMPL")
_overrides.impl("copy_", functools.partial(_on_cpu_kernel, torch.ops.aten.copy_.default), "CUDA")

torch._C._cuda_getCurrentRawStream = lambda gpu: _current.streams.get(gpu, 0)
torch.cuda._lazy_init = lambda: None
# Random ops run on CPU kernels too.
torch.cuda.get_rng_state = lambda _device=None: torch.get_rng_state()
torch.cuda.set_rng_state = lambda state, _device=None: torch.set_rng_state(state)
torch.cuda.amp.common.amp_definitely_not_available = lambda: False
torch.cuda.synchronize = lambda _device=None: driver.FritTestFinishWork()
torch.cuda.mem_get_info = lambda: (2**40 - driver.FritTestAllocatedBytes(), 2**40)
torch.cuda.is_bf16_supported = lambda: True
torch.cuda.get_device_capability = lambda _device=None: (9, 0)


@contextlib.contextmanager
def new_stream(gpu=0):
    before = _current.streams.get(gpu, 0)
    driver.FritTestFinishStream(gpu, ctypes.c_void_p(before))
    _current.streams[gpu] = driver.FritTestNewStream(gpu)
    try:
        yield
    finally:
        _current.streams[gpu] = before

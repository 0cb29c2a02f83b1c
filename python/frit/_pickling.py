"""A model's files and tensors as plain bytes, so that its pickle needs nothing beside it."""

from __future__ import annotations

import contextlib
import os
import pathlib
import tempfile
import weakref
from collections.abc import Iterator

import numpy

from frit import _arrays, _files, _native
from frit._native import Error

# By their paths from the model's folder. The first is the model's own.
Files = dict[str, bytes]
# Each has a name, a dtype, a shape and its elements.
Tensors = list[tuple[str, str, list[int], bytes]]


def pack_tensors(tensors: _native.Tensors) -> Tensors:
    packed = []
    for name, dtype, shape in _native.list_tensors(tensors):
        # NumPy has no bf16.
        elements = numpy.empty(shape, _arrays.DTYPE_NAMES["i16" if dtype == "bf16" else dtype])
        _native.copy_tensor_out(tensors, name, elements)
        packed.append((name, dtype, shape, elements.tobytes()))
    return packed


def unpack_tensors(packed: Tensors) -> _native.Tensors:
    tensors = _arrays.copy_in({})
    for each in packed:
        _native.add_tensor(tensors, *each)
    return tensors


def pack_file(file: _files.ModelFile) -> Files:
    contents = file.contents()
    own, *others = map(os.fsdecode, _native.paths_of(contents))
    folder = os.path.realpath(os.path.dirname(own))
    names = [os.path.basename(own), *(os.path.relpath(path, folder) for path in others)]
    return dict(zip(names, _native.contents_of(contents), strict=True))


@contextlib.contextmanager
def written(files: Files) -> Iterator[str]:
    """Writes the files to a temporary folder, and yields the path of the first."""
    with tempfile.TemporaryDirectory(prefix="frit") as name:
        folder = pathlib.Path(name).resolve()
        for path, contents in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(contents)
        yield str(folder / next(iter(files)))


class _FileInMemory(_files.ModelFile):
    def release(self) -> None:
        """Keeps the contents, because the external data could not be read again."""


def unpack_file(files: Files) -> _files.ModelFile:
    with written(files) as path:
        if len(files) == 1:
            return _files.ModelFile(path)
        file = _FileInMemory(path)
        # This reads the external data.
        _native.declared_inputs(file.contents())
        return file


class CompiledFile:
    """Keeps a .fritx file open, in case its model is pickled or saved."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = _files.open_for_reading(path)
        weakref.finalize(self, os.close, self._descriptor)
        self._as_loaded = self._stamp()

    def pack(self) -> Files:
        return {os.path.basename(self.path): _native.contents_of(self._read())[0]}

    def copy_to(self, path: str | os.PathLike[str]) -> None:
        _native.write_file(self._read(), os.fsencode(path))

    def _read(self) -> _native.File:
        file = _native.read_file(self._descriptor, os.fsencode(self.path))
        if self._stamp() != self._as_loaded:
            raise Error(f"{self.path} has changed since the model was loaded from it")
        return file

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

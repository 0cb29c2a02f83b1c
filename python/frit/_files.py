"""The files that a model was read from."""

from __future__ import annotations

import contextlib
import io
import os
import pathlib
import weakref
from collections.abc import Iterable
from typing import IO, Any

from frit import _native
from frit._native import Error


class ModelFile:
    """A model's file and its external data, as they were when they were first read.

    They stay in memory until `release`. After that they are read again when they are needed, which
    fails if they differ. Replacing or deleting the model's own file does no harm even then.
    """

    def __init__(self, path: str, descriptor: int | None = None) -> None:
        """If a descriptor is given, this reads and later closes it, and `path` is only a name."""
        # An importer may read other files beside it, after the working directory has changed.
        self.path = absolute(path)
        self._descriptor = open_for_reading(self.path) if descriptor is None else descriptor
        weakref.finalize(self, os.close, self._descriptor)
        self._contents: _native.File | None = self._read()
        # These are set by `release`.
        self._paths: list[bytes] = []
        self._checksums: list[int] = []

    def contents(self) -> _native.File:
        if (contents := self._contents) is not None:
            return contents
        contents = self._read()
        self._compare(contents)
        if len(self._paths) > 1:
            _native.declared_inputs(contents)
            self._compare(contents)
        return contents

    def paths(self) -> list[bytes]:
        contents = self._contents
        return self._paths if contents is None else _native.paths_of(contents)

    def release(self) -> None:
        if (contents := self._contents) is not None:
            self._paths = _native.paths_of(contents)
            self._checksums = _native.checksums_of(contents)
            self._contents = None

    def _read(self) -> _native.File:
        return _native.read_file(self._descriptor, os.fsencode(self.path))

    def _compare(self, contents: _native.File) -> None:
        found = _native.checksums_of(contents)
        for path, first, now in zip(self._paths, self._checksums, found, strict=False):
            if now != first:
                raise Error(f"{os.fsdecode(path)} has changed since the model was loaded from it")


def absolute(path: str) -> str:
    """Avoids `abspath`, which shortens `link/..` without following the link."""
    return str(pathlib.Path(path).absolute())


def paths_of_tensors(path: str) -> list[bytes]:
    """The path, and then those of its shards."""
    return _native.paths_of_tensors(os.fsencode(absolute(path)))


def open_for_reading(path: str) -> int:
    try:
        # Without O_NONBLOCK, opening a pipe waits for a writer.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def as_stream(contents: _native.File) -> IO[bytes]:
    return io.BufferedReader(_Stream(contents))


class _Stream(io.RawIOBase):
    def __init__(self, contents: _native.File) -> None:
        self._contents = contents
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, _native.size_of(self._contents))[whence]
        if position < 0:
            raise OSError("a seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        part = _native.part_of(self._contents, self._position, len(buffer))
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def check_is_no_input(output: str | os.PathLike[str], inputs: Iterable[bytes]) -> None:
    for path in inputs:
        with contextlib.suppress(OSError):
            if os.path.samefile(output, path):
                raise Error(
                    f"saving to {os.fsdecode(output)} would replace {os.fsdecode(path)}, "
                    "which the model was loaded from; choose another name"
                )

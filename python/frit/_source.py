"""A model's file, from which programs are imported."""

from __future__ import annotations

import copy
import importlib
import os
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from frit import _arrays, _files, _native, _pickling, _warnings
from frit._native import Error
from frit._pt2_signature import Pt2Signature
from frit._signature import Signature, check_names

if TYPE_CHECKING:
    from torch.export import ExportedProgram

Path: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = Union[Path, "ExportedProgram"]
Weights: TypeAlias = Path | Mapping[str, Any] | None


def is_path(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def is_compiled_file(model: Any) -> bool:
    return is_path(model) and os.fsdecode(model).lower().endswith(".fritx")


class Source:
    def __init__(
        self,
        model: Any,
        weights: Weights = None,
        fetch: tuple[str, ...] = (),
        for_training: bool = False,
        warns: bool = True,
        takes_empty_inputs: bool = True,
        borrowed_weights: _native.Tensors | None = None,
        call_back: bool = False,
    ) -> None:
        self._takes_empty_inputs, self._call_back = takes_empty_inputs, call_back
        self._for_training, self._warns = for_training, warns
        self._default_dtype = _arrays.default_float()
        self.is_exported_program = not is_path(model)
        if is_compiled_file(model):
            raise Error(f"{os.fsdecode(model)} is compiled already: use frit.load")
        if is_path(model):
            self.file = _files.ModelFile(os.fsdecode(model))
        else:
            self.file = _saved(model)
        self.fetch = fetch
        self._weights = borrowed_weights
        self._weight_paths: list[bytes] = []
        if isinstance(weights, Mapping):
            self._weights = _arrays.copy_in(weights)
        elif weights is not None:
            self._weights = _native.read_tensors(os.fsencode(weights))
            self._weight_paths = _files.paths_of_tensors(os.fsdecode(weights))
        self._warned: set[str] = set()
        # The positions of the inputs whose values are compiled in. An import may find more.
        self.by_value: tuple[int, ...] = ()
        self.signature = self._read_signature()
        self.may_have_defaults = is_path(model) and os.fsdecode(model).lower().endswith(".onnx")
        self._further_inputs: tuple[str, ...] = ()

    def __copy__(self) -> Source:
        """It shares the file, which `__getstate__` would copy."""
        other = object.__new__(Source)
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        weights = self._weights and _pickling.pack_tensors(self._weights)
        packed = {"file": _pickling.pack_file(self.file), "_weights": weights, "signature": None}
        return vars(self) | packed

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.file = _pickling.unpack_file(state["file"])
        if state["_weights"] is not None:
            self._weights = _pickling.unpack_tensors(state["_weights"])
        self.signature = self._read_signature()

    def _read_signature(self) -> Signature:
        path, contents = self.file.path, self.file.contents()
        if not path.lower().endswith(".pt2"):
            inputs = _native.declared_inputs(contents)
            return Signature([name for name, _ in inputs], any(symbolic for _, symbolic in inputs))
        try:
            return Pt2Signature.read(_files.as_stream(contents))
        except (zipfile.BadZipFile, StopIteration, *_MALFORMED) as error:
            # Let the importer fail first, since its messages explain a bad file best.
            _native.declared_inputs(contents)
            raise Error(f"{path}: cannot read the signature of forward: {error!r}") from None

    def new_loader(self) -> _native.Loader:
        """It keeps the file's contents. Call `heed` after whatever may have used it."""
        return _native.new_loader(
            self.file.contents(),
            self._weights,
            self.fetch,
            self._default_dtype,
            self._for_training,
            self.is_exported_program,
            self._takes_empty_inputs,
            self.called_back(),
        )

    def called_back(self) -> tuple[str, ...]:
        """The ops that PyTorch computes in each run."""
        lacking = sorted(name for name in self.signature.custom_ops if not _native.has_op(name))
        if not self._call_back or not lacking:
            return ()
        allow = importlib.import_module("frit._torch.call_backs").allow
        for name in lacking:
            allow(name)
            if name not in self._warned:
                self._warned.add(name)
                _warnings.warn(f"{name} runs as a call back into PyTorch")
        return tuple(lacking)

    def heed(self, loader: _native.Loader) -> list[tuple[str, int]]:
        """Gives the warnings of the loader's imports, and returns its program's changed inputs."""
        warnings, needed_values, inputs, changed_inputs = _native.take_findings(loader)
        names = self.signature.names
        found = {names.index(name) for name in needed_values if name in names}
        self.by_value = tuple(sorted({*self.by_value, *found}))
        for warning in warnings:
            if self._warns and warning not in self._warned:
                self._warned.add(warning)
                _warnings.warn(warning)
        if inputs:
            check_names(inputs, dict.fromkeys(self._further_inputs), ())
        return changed_inputs

    @property
    def is_fixed(self) -> bool:
        """Whether one program serves every call. That is known only after an import."""
        return not self.signature.is_symbolic and not self.by_value

    def load(
        self, inputs: _native.Tensors | None = None, symbolic: bool = False
    ) -> _native.Program:
        """The inputs, or else the file, give the symbolic sizes their values or their hints."""
        loader = self.new_loader()
        try:
            return _native.load(loader, inputs or _arrays.copy_in({}), symbolic)
        finally:
            self.heed(loader)

    def paths(self) -> list[bytes]:
        """The paths of the files that the model and its weights were read from."""
        return ([] if self.is_exported_program else self.file.paths()) + self._weight_paths

    def also_taking(self, names: tuple[str, ...]) -> Source:
        """A copy for inputs that have defaults in the file. Its first import checks the names."""
        other = copy.copy(self)
        other.signature = Signature(self.signature.names + names, is_symbolic=True)
        other._further_inputs = names
        return other


def _saved(program: Any) -> _files.ModelFile:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(program, torch.export.ExportedProgram):
        is_module = torch is not None and isinstance(program, torch.nn.Module)
        advice = "; export it, or use torch.compile(model, backend='frit')" if is_module else ""
        kind = type(program).__name__
        raise TypeError(f"expected a path or an ExportedProgram, not {kind}{advice}")
    # It has no name, so it is never left behind, and later training cannot change it.
    with tempfile.TemporaryFile() as file:
        importlib.import_module("frit._torch.saving").save(program, file)
        file.flush()
        return _files.ModelFile("/exported.pt2", os.dup(file.fileno()))


_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RuntimeError, OSError, EOFError)

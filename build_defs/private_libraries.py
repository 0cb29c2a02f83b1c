"""Gives binaries their own copies of shared libraries, which nothing else in a process can replace.

A process loads one library for each soname, and binds each symbol to its first definition. So an
older libstdc++, or PyTorch's protobuf, would otherwise stand in for Frit's. Linking
statically would be simpler, but conda-forge has only shared builds of oneDNN, ONNX and Abseil.
auditwheel renames only files, and never brings a libstdc++.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

# The libraries whose symbols have no version, and which other packages bring too.
CLASHING = re.compile(r"lib(dnnl|onnx|onnx_proto|protobuf)\.so")
_THEIR_SYMBOLS = re.compile(r"dnnl|onnx|google.?.?protobuf")
# Exceptions unwind through one libgcc, which every system has.
_SHARED = re.compile(r"libgcc_s\.so")
_BINUTILS = "bin/x86_64-conda-linux-gnu-"


def _output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def private_name(soname: str) -> str:
    return f"{soname.partition('.so')[0]}-frit.so"


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    destination.chmod(0o755)


def _symbols(environment: Path, *libraries: Path) -> set[str]:
    nm = environment / f"{_BINUTILS}nm"
    lines = _output(nm, "--dynamic", "--defined-only", "--just-symbols", *libraries).split()
    return {line.partition("@")[0] for line in lines}


def _pinned_libraries(environment: Path, binaries: Iterable[Path]) -> dict[str, Path]:
    """The environment's libraries that the binaries load, by soname."""
    return {
        soname: Path(path)
        for soname, path in re.findall(r"(\S+) => (\S+)", _output("ldd", *binaries))
        if Path(path).resolve().is_relative_to(environment.resolve()) and not _SHARED.match(soname)
    }


def install(
    environment: Path,
    binaries: dict[Path, Path],
    folder: Path,
    self_contained: bool,
    own_cpp_runtime: bool = False,
) -> list[str]:
    """Copies each binary to its destination, and to `folder` the libraries that they load.

    With `self_contained` that is all of those libraries, and every copy is stripped. Without it,
    those that do not clash stay in `environment`. With `own_cpp_runtime` the copies share no symbol
    with another libstdc++ or another Frit, so no C++ caller can link them. Returns the sonames.
    """
    libraries = {
        soname: path
        for soname, path in _pinned_libraries(environment, binaries).items()
        if self_contained or CLASHING.match(soname)
    }
    copies = binaries | {path: folder / private_name(soname) for soname, path in libraries.items()}
    # Each library's file is named after its soname.
    new_names = {source.name: copy.name for source, copy in copies.items()}

    clashing = [path for soname, path in libraries.items() if CLASHING.match(soname)]
    renamed = set(filter(_THEIR_SYMBOLS.search, _symbols(environment, *clashing)))
    if own_cpp_runtime:
        symbols = _symbols(environment, libraries["libstdc++.so.6"], *binaries)
        renamed |= {name for name in symbols if name.startswith("_")}
    patchelf = environment / "bin/patchelf"
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} frit_{name}\n" for name in renamed)
        renames.flush()
        for source, copy in copies.items():
            _copy(source, copy)
            if self_contained:
                _output(environment / f"{_BINUTILS}strip", copy)
            needed = _output(patchelf, "--print-needed", copy).split()
            if own_cpp_runtime or source in clashing or any(map(CLASHING.match, needed)):
                _output(patchelf, "--rename-dynamic-symbols", renames.name, copy)
            edits = [] if source.name == copy.name else ["--set-soname", copy.name]
            for soname in needed:
                if new_names.get(soname, soname) != soname:
                    edits += ["--replace-needed", soname, new_names[soname]]
            paths = [f"$ORIGIN/{os.path.relpath(folder, copy.parent)}"]
            paths += [] if self_contained else [str(environment / "lib")]
            _output(patchelf, *edits, "--force-rpath", "--set-rpath", ":".join(paths), copy)
    return list(libraries)


def main(arguments: Sequence[str]) -> None:
    """Usage: private_libraries.py FOLDER BINARY..., in the build environment's Python."""
    folder, *sources = map(Path, arguments)
    binaries = {source: folder / source.name for source in sources}
    install(Path(sys.prefix), binaries, folder / "lib", self_contained=False)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Gives binaries their own copies of shared libraries, which nothing else in a process can replace.

A process loads one library for each soname, and binds each symbol to its first definition. So an
older libstdc++, or PyTorch's protobuf, would otherwise stand in for Frit's.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# The libraries whose symbols have no version, and which other packages bring too.
CLASHING = re.compile(r"lib(dnnl|onnx|onnx_proto|protobuf)\.so")
_THEIR_SYMBOLS = re.compile(r"dnnl|onnx|google.?.?protobuf")
# Exceptions unwind through one libgcc, which every system has.
_SHARED = re.compile(r"libgcc_s\.so")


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
    nm = environment / "bin/x86_64-conda-linux-gnu-nm"
    lines = _output(nm, "--dynamic", "--defined-only", "--just-symbols", *libraries).split()
    return {line.partition("@")[0] for line in lines}


def install(
    environment: Path,
    binaries: dict[Path, Path],
    folder: Path,
    self_contained: bool,
    own_cpp_runtime: bool = False,
) -> list[str]:
    """Copies each binary to its destination, and to `folder` the libraries that they load.

    Unless `self_contained`, those that do not clash stay in `environment`. Returns the sonames.
    With `own_cpp_runtime` they share no symbol with another libstdc++, whose locales would
    otherwise be mixed up with theirs. No C++ caller can then link them.
    """
    libraries = {}
    for soname, path in re.findall(r"(\S+) => (\S+)", _output("ldd", *binaries)):
        is_pinned = Path(path).resolve().is_relative_to(environment.resolve())
        if is_pinned and not _SHARED.match(soname) and (self_contained or CLASHING.match(soname)):
            libraries[soname] = Path(path)
    copies = binaries | {path: folder / private_name(soname) for soname, path in libraries.items()}

    clashing = [path for soname, path in libraries.items() if CLASHING.match(soname)]
    renamed = set(filter(_THEIR_SYMBOLS.search, _symbols(environment, *clashing)))
    if own_cpp_runtime:
        runtime = _symbols(environment, libraries["libstdc++.so.6"])
        renamed |= {name for name in runtime if name.startswith("_")}
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} frit_{name}\n" for name in renamed)
        renames.flush()
        for source, copy in copies.items():
            _copy(source, copy)
            patchelf = environment / "bin/patchelf"
            needed = _output(patchelf, "--print-needed", copy).split()
            if own_cpp_runtime or source in clashing or any(map(CLASHING.match, needed)):
                _output(patchelf, "--rename-dynamic-symbols", renames.name, copy)
            edits: list[str] = [] if source in binaries else ["--set-soname", copy.name]
            for soname in libraries.keys() & needed:
                edits += ["--replace-needed", soname, private_name(soname)]
            paths = [f"$ORIGIN/{os.path.relpath(folder, copy.parent)}"]
            paths += [] if self_contained else [str(environment / "lib")]
            _output(patchelf, *edits, "--force-rpath", "--set-rpath", ":".join(paths), copy)
    return list(libraries)


def main(arguments: Sequence[str]) -> None:
    """Usage: private_libraries.py SOURCE DESTINATION FOLDER, in the build environment's Python."""
    source, destination, folder = map(Path, arguments)
    install(Path(sys.prefix), {source: destination}, folder, self_contained=False)


if __name__ == "__main__":
    main(sys.argv[1:])

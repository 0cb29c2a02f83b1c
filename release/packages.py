"""Builds the wheel and the archive. It is also pip's build backend, so it imports no package."""

import argparse
import contextlib
import os
import runpy
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from build_defs import private_libraries

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "bazel-bin"
# These two files of Bazel's are also valid Python.
VERSION = runpy.run_path(str(ROOT / "build_defs/version.bzl"))["VERSION"]
PYTHON_ABIS = runpy.run_path(str(ROOT / "python/abis.bzl"))["PYTHON_ABIS"]
# The build environment pins glibc 2.28. The wheel has an extension for Python 3.11, and one for the
# stable ABI of every later version.
TAG = "cp311-abi3-manylinux_2_28_x86_64"


def _run(*command: str | Path) -> str:
    # pip points these at an environment of its own, where another Python would fail.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.check_output(command, cwd=ROOT, env=clean, text=True)


def _environment(name: str) -> Path:
    return Path(_run(ROOT / "third_party/environments/create", name).strip())


def _provide_cuda() -> None:
    """A package has the cuda target wherever it is built, unless CUDA_HOME says otherwise."""
    if "CUDA_HOME" not in os.environ and shutil.which("nvcc") is None:
        prefix = _environment("cuda")
        os.environ["CUDA_HOME"] = str(prefix / "targets/x86_64-linux")
        os.environ["CUDNN_INCLUDE_DIR"] = str(prefix / "include")


def _build(*targets: str) -> None:
    _run(ROOT / "bazelw", "build", "--define=frit_llvm=static", *targets)


@contextlib.contextmanager
def _staged(destination: Path) -> Iterator[tuple[Path, Path]]:
    """Gives a folder to fill, and a file that becomes `destination` once it is whole."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        yield Path(scratch, "contents"), Path(scratch, destination.name)
        Path(scratch, destination.name).replace(destination)


def write_wheel(folder: Path) -> Path:
    _build(
        "//release:frit",
        "//release:libfrit.so.0",
        "//release:libfrit_flags.so.0",
        "//release:extensions",
        "//python:metadata",
    )
    wheel = folder.absolute() / f"frit-{VERSION}-{TAG}.whl"
    with _staged(wheel) as (contents, file):
        package, information = contents / "frit", contents / f"frit-{VERSION}.dist-info"
        shutil.copytree(ROOT / "python/frit", package, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "python/frit.dist-info", information)
        shutil.copyfile(BUILT / "python/frit.dist-info/METADATA", information / "METADATA")
        (information / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: frit\nRoot-Is-Purelib: false\nTag: {TAG}\n"
        )
        binaries = {BUILT / "release/frit": package / "bin/frit"}
        for name in (f"_native.{suffix}.so" for suffix in PYTHON_ABIS.values()):
            binaries[BUILT / "release" / name] = package / name
        # With no library named libfrit.so.0, the wheel's command refuses plugins.
        for name in ("libfrit.so.0", "libfrit_flags.so.0"):
            binaries[BUILT / "release" / name] = (
                package / "lib" / private_libraries.private_name(name)
            )
        private_libraries.install(
            _environment("build"),
            binaries,
            package / "lib",
            self_contained=True,
            own_cpp_runtime=True,
        )
        python = _environment("python_package") / "bin/python3"
        _run(python, "-m", "wheel", "pack", contents, "--dest-dir", file.parent)
    return wheel


def _write_link_files(lib: Path, sonames: list[str]) -> None:
    """What -lfrit, -lfrit_runtime, CMake and pkg-config read."""

    def private(prefix: str) -> str:
        return " ".join(private_libraries.private_name(s) for s in sonames if s.startswith(prefix))

    # Linker scripts, so that each name also stands for the libraries that its headers use.
    flags = f"libfrit_flags.so.0 {private('libgflags')}"
    for name, more in [
        ("libfrit", f"{flags} {private('libabsl')}"),
        ("libfrit_runtime", private("libabsl")),
    ]:
        (lib / f"{name}.so").write_text(f"INPUT({name}.so.0 AS_NEEDED({more}))\n")
    templates = ROOT / "release/lib"
    for template in filter(Path.is_file, templates.rglob("*")):
        copy = lib / template.relative_to(templates)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(template.read_text().replace("@VERSION@", VERSION))


def write_archive(folder: Path) -> Path:
    libraries = ("libfrit.so.0", "libfrit_flags.so.0", "libfrit_runtime.so.0")
    _build(*(f"//release:{target}" for target in ("frit", "headers", *libraries)))
    environment = _environment("build")
    name = f"frit-{VERSION}-linux-x86_64"
    with _staged(folder / f"{name}.tar.gz") as (contents, file):
        lib = contents / "lib"
        binaries = {BUILT / "release" / each: lib / each for each in libraries}
        binaries[BUILT / "release/frit"] = contents / "bin/frit"
        _write_link_files(
            lib, private_libraries.install(environment, binaries, lib, self_contained=True)
        )
        # bazel-bin may also hold the links that an earlier list of headers left.
        for header in _run(
            ROOT / "bazelw",
            "cquery",
            "--define=frit_llvm=static",
            "--output=files",
            "//release:headers",
        ).split():
            copy = contents / header.partition("/release/")[2]
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / header, copy)
        for headers in ("include/absl", "include/gflags"):
            shutil.copytree(environment / headers, contents / headers)
        shutil.copytree(ROOT / "docs", contents / "docs", ignore=shutil.ignore_patterns("BUILD"))
        with tarfile.open(file, "w:gz", compresslevel=6) as archive:
            archive.add(contents, name)
    return folder / f"{name}.tar.gz"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """The hook of PEP 517."""
    # The headers come with 1.3 GB of libraries, which a machine without a GPU is spared.
    if Path("/proc/driver/nvidia").exists():
        _provide_cuda()
    try:
        return write_wheel(Path(wheel_directory)).name
    finally:
        # pip is about to delete its copy of the sources.
        subprocess.run([ROOT / "bazelw", "shutdown"], cwd=ROOT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "release/build", description="Builds the wheel and the archive."
    )
    parser.add_argument("folder", type=Path, help="where to write them")
    destination = parser.parse_args().folder
    _provide_cuda()
    for write in (write_wheel, write_archive):
        print(write(destination))

"""Builds the wheel and the archive. It is also pip's build backend, and needs no other package."""

import argparse
import base64
import contextlib
import email
import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from release import private_libraries

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "bazel-bin"
METADATA = ROOT / "python/frit.dist-info"
VERSION = email.message_from_string((METADATA / "METADATA").read_text())["Version"]
# The build environment pins glibc 2.28, and Python's stable ABI as of 3.11.
TAG = "cp311-abi3-manylinux_2_28_x86_64"


def _build(*targets: str) -> Path:
    """Returns the build environment."""
    # pip points these at an environment of its own, where the build's Python would fail.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    subprocess.run([ROOT / "bazelw", "build", *targets], cwd=ROOT, env=clean, check=True)
    create = [ROOT / "third_party/environments/create", Path("build")]
    return Path(subprocess.check_output(create, text=True).strip())


@contextlib.contextmanager
def _staged(destination: Path) -> Iterator[tuple[Path, Path]]:
    """Gives a folder to fill, and a file that becomes `destination` once it is whole."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        yield Path(scratch, "contents"), Path(scratch, destination.name)
        Path(scratch, destination.name).replace(destination)


def write_wheel(folder: Path) -> Path:
    environment = _build("//python:extension.so", "//tools:frit")
    wheel = folder / f"frit-{VERSION}-{TAG}.whl"
    with _staged(wheel) as (contents, file):
        package, information = contents / "frit", contents / f"frit-{VERSION}.dist-info"
        shutil.copytree(ROOT / "python/frit", package, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(METADATA, information)
        binaries = {
            BUILT / "python/extension.so": package / "_native.abi3.so",
            BUILT / "tools/frit": package / "bin/frit",
        }
        private_libraries.install(
            environment, binaries, package / "lib", self_contained=True, own_cpp_runtime=True
        )
        (information / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: frit\nRoot-Is-Purelib: false\nTag: {TAG}\n"
        )
        record = ""
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in sorted(filter(Path.is_file, contents.rglob("*"))):
                name = path.relative_to(contents)
                archive.write(path, name)
                digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
                record += f"{name},sha256={digest.decode().rstrip('=')},{path.stat().st_size}\n"
            archive.writestr(f"{information.name}/RECORD", f"{record}{information.name}/RECORD,,\n")
    return wheel


def write_archive(folder: Path) -> Path:
    environment = _build("//release:libfrit.so.0", "//release:headers", "//tools:frit")
    name = f"frit-{VERSION}-linux-x86_64"
    with _staged(folder / f"{name}.tar.gz") as (contents, file):
        binaries = {
            BUILT / "release/libfrit.so.0": contents / "lib/libfrit.so.0",
            BUILT / "tools/frit": contents / "bin/frit",
        }
        sonames = private_libraries.install(
            environment, binaries, contents / "lib", self_contained=True
        )
        # The headers use Abseil, so -lfrit stands for that too.
        abseil = (private_libraries.private_name(s) for s in sonames if s.startswith("libabsl"))
        (contents / "lib/libfrit.so").write_text(
            f"INPUT(libfrit.so.0 AS_NEEDED({' '.join(abseil)}))\n"
        )
        shutil.copytree(BUILT / "release/include/frit", contents / "include/frit")
        shutil.copytree(environment / "include/absl", contents / "include/absl")
        shutil.copytree(ROOT / "docs", contents / "docs", ignore=shutil.ignore_patterns("BUILD"))
        with tarfile.open(file, "w:gz", compresslevel=1) as archive:
            archive.add(contents, name)
    return folder / f"{name}.tar.gz"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """The hook of PEP 517."""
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
    for write in (write_wheel, write_archive):
        print(write(parser.parse_args().folder))

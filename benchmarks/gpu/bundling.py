"""Builds a folder that tests and benchmarks the cuda target on a machine without Bazel.

That machine needs a driver, NVIDIA's libraries, and Python 3.12 or later with PyTorch.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_defs import private_libraries

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 50_000_000
EXTENSION = "//python:cuda/_native.abi3.so"
COMMAND = "//tools:frit_cuda"


def _bazel(*arguments: str) -> list[str]:
    return subprocess.check_output([ROOT / "bazelw", *arguments], cwd=ROOT, text=True).split()


def _path_of(label: str) -> str:
    return label.removeprefix("//").replace(":", "/")


def fill(folder: Path) -> None:
    tests = _bazel("query", "attr(tags, requires-gpu, kind(cc_test, //...))")
    _bazel("build", EXTENSION, COMMAND, *tests)
    shutil.copytree(
        ROOT / "python/frit", folder / "frit", ignore=shutil.ignore_patterns("__pycache__")
    )
    places = {EXTENSION: "frit/_native.abi3.so", COMMAND: "bin/frit"}
    places |= {test: f"bin/{test.partition(':')[2]}" for test in tests}
    binaries = {
        ROOT / "bazel-bin" / _path_of(label): folder / place for label, place in places.items()
    }
    private_libraries.install(
        Path(sys.prefix), binaries, folder / "frit/lib", self_contained=True, own_cpp_runtime=True
    )
    sources = {
        path: path
        for path in map(_path_of, _bazel("query", 'kind("source file", deps(//benchmarks:gpu))'))
    }
    sources |= {
        f"tests/cuda/pytorch/{name}": f"python_tests/{name}"
        for name in ("conftest.py", "tensors_test.py")
    }
    for source, place in {**sources, "benchmarks/gpu/run": "run"}.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / source, folder / place)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/gpu/bundle", description=__doc__)
    parser.add_argument("folder", type=Path, help="one that does not exist yet")
    destination = parser.parse_args().folder.absolute()
    if destination.exists():
        parser.error(f"{destination} exists")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        folder = Path(scratch, "bundle")
        fill(folder)
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        if size > MOST_BYTES:
            sys.exit(f"the bundle has {size} bytes, and may have {MOST_BYTES}")
        folder.rename(destination)
    print(f"{destination}: {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

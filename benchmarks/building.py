"""Builds what a benchmark runs of Frit."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = ROOT / "bazel-bin/tools/frit"


def build(label: str) -> None:
    if subprocess.run([ROOT / "bazelw", "build", label], cwd=ROOT).returncode != 0:
        sys.exit(f"Could not build {label}.")


def build_package(folder: Path) -> Path:
    build("//python")
    for part in ("python", "bazel-bin/python"):
        for name in ("frit", "frit.dist-info"):
            shutil.copytree(ROOT / part / name, folder / name, dirs_exist_ok=True)
    return folder

"""The `frit` command, whose binary a wheel holds."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("bin") / "frit", ["frit", *sys.argv[1:]])

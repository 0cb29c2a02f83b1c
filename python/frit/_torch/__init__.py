"""The parts of Frit that need PyTorch. Only they import it."""

import torch

from frit import _warnings
from frit._native import UnsupportedError

# As in python/METADATA.in, and the environments torch_oldest and torch_newest.
OLDEST = (2, 9)
NEWEST = (2, 16)


def check_version(version: str) -> None:
    found = tuple(int(part) for part in version.split(".")[:2])
    message = "Frit supports PyTorch {}.{} to {}.{}, and this is {}".format(
        *OLDEST, *NEWEST, version
    )
    if found < OLDEST:
        raise UnsupportedError(message)
    if found > NEWEST:
        _warnings.warn(f"{message}, which it has not been tested with")


check_version(torch.__version__)

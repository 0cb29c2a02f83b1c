"""Unwraps weights that are tensor subclasses, as torchao's quantised ones are."""

import itertools
import warnings

from torch.export import ExportedProgram
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from frit._native import UnsupportedError


def unwrapped(program: ExportedProgram) -> ExportedProgram:
    """The same program over the plain tensors inside them, with torchao's ops written out."""
    weights = itertools.chain(program.state_dict.values(), program.constants.values())
    if not any(map(is_traceable_wrapper_subclass, weights)):
        return program
    # It takes a second to import. torchao registers its ops' definitions there.
    from torch._inductor.decomposition import decompositions

    table = {
        op: how for op, how in decompositions.items() if getattr(op, "namespace", "") == "torchao"
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            return program.run_decompositions(table)
    except Exception as error:
        raise UnsupportedError(f"cannot unwrap the weights' tensor subclasses: {error}") from error

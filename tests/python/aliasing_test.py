"""Generated programs of views, writes, no_grad and detach, against eager.

FRIT_ALIASING_SEEDS, such as 100:400 or 0:12,113, chooses the programs.
"""

import collections
import functools
import os
import re

import frit
import pytest
import torch

from tests.python import aliasing_programs


def seeds_in(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


# The single ones give a buffer a history, detach a parameter, recompute from an input that is then
# changed, and write to an expanded tensor.
CHOSEN = os.environ.get("FRIT_ALIASING_SEEDS", "0:12,113,301,268,434")
SEEDS = [seed for text in CHOSEN.split(",") for seed in seeds_in(text)]
# Each names the input or the node that it is about.
REFUSALS = re.compile(
    r"changes '\w+' in place, which shares memory with '\w+'"
    r"|input '\w+' must have the (strides|storage offset)"
    r"|as_strided\w*: the view reaches outside"
    r"|'\w+' writes to an expanded tensor"
)
generate = functools.cache(aliasing_programs.generate)
pytestmark = pytest.mark.filterwarnings("ignore:.*(is unused|changes only its own copy)")


class PyTorchRefuses(Exception):
    pass


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def exported(program):
    # Export would take one tensor that is given twice for one input.
    example = program.example if program.example in aliasing_programs.APART else None
    try:
        return torch.export.export(
            program.module(), program.inputs(example or aliasing_programs.APART[0])
        )
    except Exception as error:
        raise PyTorchRefuses from error


def through_a_file(program, eager):
    model, inputs = frit.compile(exported(program)), program.inputs()
    close(list(model(*inputs)), eager.outputs)
    close(list(inputs), eager.inputs)


def check_step(model, program, eager):
    trainer = frit.Trainer(model, optimizer="sgd", lr=1)
    assert trainer.step(*program.inputs()) == pytest.approx(eager.outputs[0].item(), abs=1e-9)
    close(trainer.state_dict(), {n: x - eager.gradients.get(n, 0) for n, x in eager.state.items()})


def through_an_exported_step(program, eager):
    check_step(exported(program), program, eager)


def through_a_modules_step(program, eager):
    try:
        check_step(program.module(), program, eager)
    except frit.Error as error:
        if "INTERNAL ASSERT FAILED" in str(error):
            raise PyTorchRefuses from error
        raise


def compiled_outcome(program, **backend):
    torch.compiler.reset()
    module = program.module()
    run = torch.compile(module, fullgraph=True, dynamic=False, **backend)
    if program.example != program.call:
        run(*program.inputs(program.example))
        module.load_state_dict(program.module().state_dict())
        module.r = module.r.detach()
    return program.outcome(module, run)


def through_torch_compile(program, eager):
    try:
        outcome = compiled_outcome(program, backend="frit", options={"strict": True})
    except frit.Error:
        raise
    except Exception as failure:
        if isinstance(cause := getattr(failure, "inner_exception", None), frit.Error):
            raise cause from None
        # It counts as PyTorch's only if PyTorch fails with no compiler too.
        try:
            compiled_outcome(program, backend="aot_eager")
        except Exception as error:
            raise PyTorchRefuses from error
        raise
    close(vars(outcome), vars(eager))


@pytest.mark.parametrize(
    "check",
    [through_a_file, through_an_exported_step, through_a_modules_step, through_torch_compile],
)
def test_programs_are_right_or_refused_by_name(check):
    counts, faults = collections.Counter(), []
    for seed in SEEDS:
        program = generate(seed)
        try:
            check(program, program.eager())
            counts["right"] += 1
        except PyTorchRefuses as error:
            print(f"seed {seed}: {str(error.__cause__).splitlines()[0]}")
            counts["refused by PyTorch"] += 1
        except Exception as error:
            if isinstance(error, frit.Error) and REFUSALS.search(str(error)):
                counts["refused"] += 1
            else:
                faults.append(f"seed {seed}: {type(error).__name__}: {error}\n{program}")
    print(f"\n{check.__name__}: {dict(counts)}")
    assert not faults, f"{len(faults)} faults\n" + "\n\n".join(faults)
    assert counts["refused"] <= 0.2 * len(SEEDS) and counts["right"] >= 0.6 * len(SEEDS)

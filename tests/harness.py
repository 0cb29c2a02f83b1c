"""Exports PyTorch modules, runs them with the `frit` command, and compares with PyTorch eager."""

import copy
import dataclasses
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

FRIT = Path("tools/frit").absolute()
TARGETS = ("interpreter", "cpu")
TOLERANCE = 1e-4

Tensors = dict[str, torch.Tensor]


def frit(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [FRIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def save_tensors(tensors: Mapping[str, torch.Tensor], path: Path) -> Path:
    dense = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    safetensors.torch.save_file(dense, path)
    return path


def assert_close(actual: torch.Tensor, expected: torch.Tensor, name: str = "") -> None:
    """Floats may differ by TOLERANCE (for halves, two roundings) of the largest finite value."""
    bound = 0.0
    if expected.is_floating_point() and expected.numel() > 0:
        largest = expected.double().nan_to_num(0, 0, 0).abs().max().item()
        bound = largest * max(TOLERANCE, 2 * torch.finfo(expected.dtype).eps)
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=bound, equal_nan=True, msg=lambda text: f"{name}: {text}"
    )


def identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@dataclasses.dataclass
class Exported:
    """A saved model. Its methods take the arguments of `forward`, and default to the example."""

    module: torch.nn.Module
    example: tuple
    program: torch.export.ExportedProgram
    path: Path

    def inputs(self, arguments: tuple | None = None) -> Tensors:
        specs = self.program.graph_signature.input_specs
        names = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
        leaves = pytree.tree_leaves(arguments or self.example)
        pairs = zip(names, leaves, strict=True)
        return {name: leaf for name, leaf in pairs if isinstance(leaf, torch.Tensor)}

    def expected(self, arguments: tuple | None = None) -> Tensors:
        """Eager's tensor outputs, and the inputs that it changed, under Frit's names."""
        arguments = arguments or self.example
        copies = copy.deepcopy(arguments)
        with torch.no_grad():
            leaves = pytree.tree_leaves(copy.deepcopy(self.module)(*copies))
        specs = self.program.graph_signature.output_specs
        outputs = [spec.arg for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
        before = self.inputs(arguments)
        changed = {n: x for n, x in self.inputs(copies).items() if not identical(x, before[n])}
        pairs = zip(outputs, leaves, strict=True)
        return changed | {out.name: leaf for out, leaf in pairs if isinstance(out, TensorArgument)}

    def run(self, *flags: str, inputs: Tensors | None = None) -> Tensors:
        source = save_tensors(inputs or self.inputs(), self.path.with_name("in.safetensors"))
        outputs = self.path.with_name("out.safetensors")
        outputs.unlink(missing_ok=True)
        result = frit("run", self.path, f"--inputs={source}", f"--outputs={outputs}", *flags)
        assert result.returncode == 0, result.stderr
        return safetensors.torch.load(outputs.read_bytes())

    def check(self, *flags: str, arguments: tuple | None = None, targets=TARGETS) -> None:
        expected = self.expected(arguments)
        assert expected
        for target in targets:
            actual = self.run(f"--target={target}", *flags, inputs=self.inputs(arguments))
            for name, tensor in expected.items():
                assert_close(actual[name], tensor, f"{name} on {target}")

    def text(self) -> str:
        """The imported program in the text IR."""
        result = frit("opt", self.path, "--passes=EmptyPass", "--target=interpreter")
        assert result.returncode == 0, result.stderr
        return result.stdout

    def decomposed(self) -> "Exported":
        program = self.program.run_decompositions()
        path = self.path.with_name("decomposed.pt2")
        torch.export.save(program, path)
        return Exported(self.module, self.example, program, path)


def export(model: Callable[..., Any], example: tuple, folder: Path, **options: Any) -> Exported:
    """`model` is a module, or a function of one argument named x."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    program = torch.export.export(module, copy.deepcopy(example), **options)
    torch.export.save(program, folder / "model.pt2")
    return Exported(module, example, program, folder / "model.pt2")


def refusal(model: Path, *flags: str, inputs: Tensors | None = None) -> str:
    """The message of a run that must fail with status 1 and leave nothing behind."""
    if inputs is not None:
        flags += (f"--inputs={save_tensors(inputs, model.with_name('in.safetensors'))}",)
    files = set(model.parent.iterdir())
    outputs = model.with_name("refused.safetensors")
    result = frit("run", model, f"--target={TARGETS[0]}", f"--outputs={outputs}", *flags)
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    assert set(model.parent.iterdir()) == files
    return result.stderr

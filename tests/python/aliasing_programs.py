"""Seeded modules that mix views, writes in place, no_grad, detach and inputs that share memory."""

import dataclasses
import random
import textwrap
import warnings

import torch

# Each statement makes a new tensor from `a`, with `b` of the same shape, `i` and `j` axes of `a`,
# and `k` a position along `i`. Eager decides which are valid.
VIEWS = [
    "{a}.select({i}, {k})",
    "{a}.narrow({i}, {k}, 1)",
    "{a}[{k}:]",
    "{a}[..., ::2]",
    "{a}.transpose({i}, {j})",
    "{a}.unsqueeze({i})",
    "{a}.squeeze()",
    "{a}.view(-1)",
    "{a}.view_as({b})",
    "{a}.reshape(-1)",
    "{a}.flatten()",
    "{a}.contiguous()",
    "{a}.to(torch.float64)",
    "{a}.diagonal(0, {i}, {j})",
    "{a}.unbind({i})[{k}]",
    "{a}.chunk(2, {i})[-1]",
    "{a}.expand(2, *{a}.shape)",
    "{a}.unfold({i}, 2, 2)",
    "{a}.as_strided((2,), (2,))",
    "{a}.as_strided((2, 2), (1, 2), 1)",
    *["{a}.detach()"] * 4,
]
COPIES = ["{a} + {b}", "{a} - 2 * {b}", "{a} * {b}", "{a}.sin()", "{a}.clone()", "{a}.flip({i})"]
WRITES = [
    "{a}.add_({b} * 3)",
    "{a}.sub_({b}.sum())",
    "{a}.mul_(1.5)",
    "{a}.mul_({b}.clone())",
    "{a}.neg_()",
    "{a}.clamp_(-0.5, 0.75)",
    "{a}.copy_({b} + 1)",
    "{a}.zero_()",
    "{a}.masked_fill_({b} > 0.125, 2)",
    "{a}[{k}] = {b}.sum() * 2",
    "{a}[[0]] += 1",
    "{a}.detach_()",
]
# How the inputs x and y are cut from the [2, 4, 3] tensors s and t.
APART = ["s[0].clone(), t[0].clone()", "s[1], t[0]", "s[0].t().contiguous().t(), t[1]"]
SHARED = ["(z := s[0].clone()), z", "s[0], s[1]", "s[0], s.view(8, 3)[2:6]", "s[0], s[0].detach()"]
_START = ["p = self.p", "q = self.q", "r = self.r", "h = p * 2 + x"]


@dataclasses.dataclass
class Outcome:
    outputs: list[torch.Tensor]
    inputs: list[torch.Tensor]
    state: dict[str, torch.Tensor]
    gradients: dict[str, torch.Tensor]


@dataclasses.dataclass
class Program:
    statements: list[str]
    returned: list[str]
    # The inputs in the call that is traced, and in the call that is checked.
    example: str
    call: str

    def __str__(self):
        return f"{self.source()}\n# traced with {self.example}, and called with {self.call}"

    def source(self):
        # Each element has a factor of its own, so that a gradient in the wrong place shows.
        terms = [f"({name} * factors({name})).sin().sum()" for name in self.returned]
        last = f"return {' + '.join(terms)} + (p + q).sum(), {', '.join(self.returned)}"
        body = "\n".join([*_START, *self.statements, last])
        return "def forward(self, x, y):\n" + textwrap.indent(body, "    ")

    def module(self):
        scope = {"torch": torch, "factors": _factors, "__name__": __name__}
        exec(self.source(), scope)
        module = type("Generated", (torch.nn.Module,), {"forward": scope["forward"]})()
        p, q, r = _values(1, 3, 4, 3)
        module.p, module.q = torch.nn.Parameter(p.clone()), torch.nn.Parameter(q.clone())
        module.register_buffer("r", r.clone())
        return module

    def inputs(self, how=None):
        return eval(how or self.call, {"s": _values(2, 2, 4, 3), "t": _values(3, 2, 4, 3)})

    def outcome(self, module, run):
        inputs = self.inputs()
        outputs = run(*inputs)
        outputs[0].backward()
        gradients = {
            name: torch.zeros_like(x) if x.grad is None else x.grad
            for name, x in module.named_parameters()
        }
        state = {name: x.detach() for name, x in module.state_dict().items()}
        return Outcome(
            [x.detach() for x in outputs], [x.detach() for x in inputs], state, gradients
        )

    def eager(self):
        module = self.module()
        with warnings.catch_warnings(action="error"):
            return self.outcome(module, module)


def _values(seed, *shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def _factors(x):
    return torch.arange(1, x.numel() + 1, dtype=torch.float64).view(x.shape) / 8


def _statement(dice, shapes):
    """With the name that it defines, if any."""
    a = dice.choice([*shapes, *list(shapes)[-3:], "h"])
    b = dice.choice([name for name in shapes if shapes[name] == shapes[a]])
    i, j = (dice.randrange(max(len(shapes[a]), 1)) for _ in range(2))
    k = dice.randrange(max([*shapes[a][i : i + 1], 1]))
    kind = dice.choices([VIEWS, COPIES, WRITES], [4, 2, 4])[0]
    text = dice.choice(kind).format(a=a, b=b, i=i, j=j, k=k)
    name = None if kind is WRITES else f"v{len(shapes)}"
    text = f"{name} = {text}" if name else text
    return f"with torch.no_grad():\n    {text}" if dice.random() < 0.3 else text, name


def generate(seed):
    dice = random.Random(seed)
    example = dice.choice(APART)
    call = dice.choice(SHARED) if dice.random() < 0.2 else example
    program = Program([], ["h"], dice.choice([example, call]), call)
    shapes = dict.fromkeys("xypqrh", (4, 3))
    length = dice.randint(4, 12)
    while len(program.statements) < length:
        text, name = _statement(dice, shapes)
        returned = [*program.returned, name] if name else program.returned
        longer = dataclasses.replace(
            program, statements=[*program.statements, text], returned=returned
        )
        # Eager refuses many, such as a write to a tensor that the backward pass needs.
        try:
            outputs = longer.eager().outputs
            dataclasses.replace(longer, call=longer.example).eager()
        except (RuntimeError, IndexError, UserWarning):
            continue
        program = longer
        if name:
            shapes[name] = tuple(outputs[-1].shape)
            if dice.random() < 0.3:
                program.returned = program.returned[:-1]
    program.returned += dice.sample("xypqr", 2)
    return program

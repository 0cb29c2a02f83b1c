"""Plans Frit's graphs on the real cuDNN for four GPUs. It shows nothing of results or speed."""

import contextlib
import hashlib
import json
import os
import random
import re
import subprocess

import pytest
import torch

from benchmarks import workloads
from benchmarks.gpu.workloads import SCALES, WORKLOADS
from benchmarks.held_out import HELD_OUT
from benchmarks.streams import models
from benchmarks.streams.traffic import STREAMS
from benchmarks.training_settings import TRAINING

RANDOM_CASES = int(os.environ.get("FRIT_RANDOM_CASES", 6))
CAPABILITIES = (75, 80, 90, 100)
ATTENTION = ("cudnn_attention", "cudnn_attention_backward")
CONVOLUTION = tuple(
    f"cudnn_convolution_{way}" for way in ("forward", "backward_data", "backward_filter")
)


@contextlib.contextmanager
def planners(capabilities=CAPABILITIES):
    """Gives a function that puts one request to each GPU's process, and returns their answers."""
    with contextlib.ExitStack() as stack:
        processes = {
            capability: stack.enter_context(
                subprocess.Popen(
                    ["tests/cuda/planning/plan", str(capability)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for capability in capabilities
        }

        def ask(model, **request):
            for process in processes.values():
                print(json.dumps({"model": str(model), **request}), file=process.stdin, flush=True)
            answers = {
                capability: json.loads(process.stdout.readline())
                for capability, process in processes.items()
            }
            assert {
                gpu: answer["declined"] for gpu, answer in answers.items() if answer["declined"]
            } == {}
            return answers

        yield ask


@pytest.fixture(scope="module")
def plan():
    with planners() as ask:
        yield ask


def export(model, inputs, path):
    # A transformer's other layers would make the same calls.
    for module in list(model.modules()):
        for name in ("h", "layer", "layers", "blocks"):
            if isinstance(
                layers := getattr(module, name, None), torch.nn.ModuleList | torch.nn.Sequential
            ):
                setattr(module, name, layers[:1])
    program = torch.export.export(model, inputs)
    program.example_inputs = None
    torch.export.save(program, path)
    return path


def is_convolutional(name):
    return "net" in name


@pytest.mark.parametrize(
    "name", [name for name, each in WORKLOADS.items() if each.kind == "inference"]
)
def test_inference(name, plan, tmp_path):
    model, inputs = WORKLOADS[name].build(SCALES["inference"])
    for answer in plan(export(model, inputs, tmp_path / "model.pt2")).values():
        assert list(answer["calls"]) == (
            ["cudnn_convolution_forward"] if is_convolutional(name) else []
        )
    halves = tuple(x.bfloat16() if x.is_floating_point() else x for x in inputs)
    for capability, answer in plan(
        export(model.bfloat16(), halves, tmp_path / "model.pt2")
    ).items():
        api = CONVOLUTION[0] if is_convolutional(name) else ATTENTION[0]
        assert list(answer["calls"]) == ([api] if capability >= 80 else [])
    (tmp_path / "model.pt2").unlink()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, each in (workloads.WORKLOADS | WORKLOADS).items()
        if each.kind == TRAINING and name != "mlp_step"
    ],
)
def test_training(name, plan, tmp_path):
    workload = (workloads.WORKLOADS | WORKLOADS)[name]
    path = export(*workload.build(SCALES[TRAINING]), tmp_path / "model.pt2")
    for answer in plan(path, train=True).values():
        assert set(answer["calls"]) == set(CONVOLUTION if is_convolutional(name) else ())
    for capability, answer in plan(path, train=True, bf16=True).items():
        if capability >= 80:
            assert set(answer["calls"]) == set(CONVOLUTION if is_convolutional(name) else ATTENTION)
    with planners([90]) as ask:
        memory = ask(path, train=True, bf16=True, memory=True)[90]["memory"]
    # Only vectors, such as biases and running statistics, may have a second copy.
    assert memory["second_copies"] + memory["constants"] < memory["state"] / 100
    assert memory["waiting"] == []
    path.unlink()


def build_other(name):
    if name in HELD_OUT:
        return HELD_OUT[name].build()
    stream = STREAMS[name]
    inputs = stream.inputs(stream.typical_shapes()[1], 0)
    return models.build(stream), tuple(map(torch.as_tensor, inputs.values()))


@pytest.mark.parametrize(
    "name",
    [name for name in HELD_OUT | STREAMS if name.partition("-")[0] not in workloads.WORKLOADS],
)
def test_the_other_sets_models(name, plan, tmp_path):
    """`plan` fails on a call that is declined."""
    path = export(*build_other(name), tmp_path / "model.pt2")
    trains = name in STREAMS and STREAMS[name].trains
    plan(path, train=trains)
    for capability, answer in plan(path, train=trains, bf16=True).items():
        assert answer["calls"] or capability < 80
    path.unlink()


def write_attention(
    path,
    *,
    batch=2,
    heads=4,
    key_heads=4,
    queries=128,
    keys=128,
    width=64,
    dtype="bf16",
    mask=None,
    is_causal=False,
    mask_dtype=None,
    dropout=0,
    backward=False,
    symbols="",
):
    by_query, by_key = (
        f"{dtype}[{batch},{heads},{queries},{width}]",
        f"{dtype}[{batch},{key_heads},{keys},{width}]",
    )
    inputs = f"%q: {by_query}, %k: {by_key}, %v: {by_key}"
    operands = f"query=%q, key=%k, value=%v, scale=0.125, is_causal={is_causal}"
    if mask:
        inputs, operands = (
            f"{inputs}, %m: {mask_dtype or dtype}{mask}",
            f"{operands}, bias=%m, masked_rows_give_zeros=True",
        )
    if dropout:
        inputs, operands = f"{inputs}, %s: i64[]", f"{operands}, dropout={dropout}, seed=%s"
    lines = [f"%y, %l = attention({operands})", "return (%y)"]
    if backward:
        lines[1:] = [
            f"%a, %b, %c, %d = attention_backward(grad=%y, result=%y, log_sum_exp=%l, {operands})",
            "return (%a, %b, %c)",
        ]
    path.write_text("\n  ".join([f"{symbols}graph({inputs}):", *lines]) + "\n")
    return path


def random_attention(seed):
    dice = random.Random(seed)
    queries, keys = dice.choice([1, 7, 128, 333, 2048]), dice.choice([2, 77, 256, 1000, 4096])
    batch, heads = dice.choice([1, 3, 16]), dice.choice([2, 12])
    mask = dice.choice(
        [None, None, [batch, 1, 1, keys], [1, heads, queries, keys], [queries, keys]]
    )
    return {
        "batch": batch,
        "heads": heads,
        "key_heads": dice.choice([1, heads // 2, heads, heads]),
        "queries": queries,
        "keys": keys,
        "width": dice.choice([8, 40, 64, 96, 128]),
        "dtype": dice.choice(["f16", "bf16"]),
        "mask": mask,
        "is_causal": mask is None and dice.random() < 0.5,
        "dropout": dice.choice([0, 0, 0.1 * (queries > 1)]),
        "backward": dice.random() < 0.6,
    }


@pytest.mark.parametrize(
    "case",
    [
        {"width": 256},
        {"mask": [1, 4, 128, 128], "mask_dtype": "f32", "backward": True},
        {
            "queries": 1,
            "keys": 777,
            "heads": 32,
            "key_heads": 8,
            "width": 128,
            "mask": [2, 1, 1, 777],
        },
        {
            "is_causal": True,
            "dropout": 0.1,
            "key_heads": 2,
            "queries": 197,
            "keys": 197,
            "backward": True,
        },
        {"batch": 16, "heads": 12, "queries": 333, "keys": 4096, "dropout": 0.1, "backward": True},
        *map(random_attention, range(RANDOM_CASES)),
    ],
    ids=str,
)
def test_attention(case, plan, tmp_path):
    """An engine that needed more workspace than Frit had planned for would be declined."""
    expected = dict.fromkeys(ATTENTION[: 1 + case.get("backward", False)], 1)
    for capability, answer in plan(write_attention(tmp_path / "model.frit", **case)).items():
        assert answer["calls"] == (expected if capability >= 80 else {})


def kernels_in(folder):
    """The machine code in the cache's plans."""
    plans = b"".join(path.read_bytes() for path in folder.glob("*/*"))
    return [hashlib.sha256(code).hexdigest() for code in re.findall(rb"[\w+/=]{20000,}", plans)]


@pytest.mark.parametrize("seed", range(RANDOM_CASES // 6))
def test_another_length_gets_the_kernel_that_it_would_alone(seed, tmp_path):
    dice = random.Random(seed)
    case = {**random_attention(seed), "backward": False, "mask": None, "dropout": 0}
    step = dice.choice([1, 2, 8, 16, 64, 256])
    lengths = [
        (dice.choice([1, 1, n, dice.randint(2, 600)]), n)
        for n in dice.sample(range(2 * step, 5000, step), 8)
    ]
    if seed == 0:
        lengths = [(128, 128), (101, 101), (37, 555), (1, 2176), (1, 896), (1, 897)]
    masks = [None, "[b,1,1,k]", "[b,1,q,k]"][: 1 if case["is_causal"] else 3]
    with planners([dice.choice(CAPABILITIES[1:]) if seed > 0 else 90]) as ask:
        for number, (queries, keys) in enumerate(lengths):
            batch, mask = dice.choice([1, 2, 2, 2, 33]), masks[seed % len(masks)]
            hints = {"b": batch, "q": queries, "k": keys}
            symbols = "".join(
                f"symbol {name} in [1, 20000] hint {hint}\n" for name, hint in hints.items()
            )
            path = write_attention(
                tmp_path / "model.frit",
                **case
                | {"batch": "b", "queries": "q", "keys": "k", "mask": mask, "symbols": symbols},
            )
            reused, afresh = tmp_path / f"reused{number}", tmp_path / f"afresh{number}"
            ((capability, answer),) = ask(path, cache_dir=str(reused)).items()
            assert answer["calls"] == {"cudnn_attention_any_shape": 1}
            with planners([capability]) as ask_another:
                ask_another(path, cache_dir=str(afresh))
            assert kernels_in(reused) == kernels_in(afresh) != [], (case, mask, hints)


def test_deterministic_gradients_take_more_memory_up_to_a_limit(tmp_path):
    path = write_attention(
        tmp_path / "model.frit",
        batch=8,
        heads=12,
        key_heads=12,
        queries=1024,
        keys=1024,
        backward=True,
    )
    with planners([90]) as ask:
        ordered, unordered = (
            ask(path, memory=True, **limit)[90]["memory"]["workspace"]
            for limit in ({}, {"deterministic_megabytes": 100})
        )
    assert ordered > 8 * 12 * 1024 * 1024 * 2 > unordered


def test_another_process_reads_the_plans_back(tmp_path):
    path = write_attention(tmp_path / "model.frit", backward=True)
    searches = []
    for _ in range(2):
        with planners([90]) as ask:
            searches.append(ask(path, cache_dir=str(tmp_path / "cache"))[90]["searches"])
    assert searches == [2, 0]

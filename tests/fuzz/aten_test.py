"""Holds the interpreter to PyTorch eager, on the ATen ops of random programs.

A decomposition gives an op its meaning on every target, so only PyTorch can show that one is wrong.
FRIT_PROGRAMS and FRIT_SEED choose other programs.
"""

import collections
import faulthandler
import json
import os
import re
import subprocess
import traceback
import warnings

import safetensors.torch
import torch
from torch.utils import _pytree as pytree

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


def tensors_of(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def is_not_finite(arguments, results):
    leaves = pytree.tree_leaves((arguments, results))
    return not all(
        torch.as_tensor(x).isfinite().all() for x in leaves if isinstance(x, torch.Tensor | float)
    )


def is_empty(arguments, _):
    return any(x.numel() == 0 for x in tensors_of(arguments))


def has_halves(arguments, _):
    return any(x.dtype in (torch.float16, torch.bfloat16) for x in tensors_of(arguments))


def has_one_size_or_twice(arguments, results):
    sizes = zip(tensors_of(arguments)[0].shape[2:], results[0].shape[2:], strict=True)
    scales = [value for key, value in arguments.items() if key.startswith("scale")]
    return any(scales) and any(new in (old, 2 * old) for old, new in sizes)


def is_unsorted(arguments, _):
    sequence = arguments.get("boundaries", arguments.get("sorted_sequence")).double()
    return arguments.get("sorter") is not None or not (sequence.diff() >= 0).all()


def leaves_indices_out(arguments, _):
    offsets, count = arguments["offsets"], arguments["indices"].numel()
    return arguments["include_last_offset"] and offsets[-1] != count


def lacks_rank(arguments, _):
    matrices = torch.atleast_2d(tensors_of(arguments)[0]).double().nan_to_num(0, 0, 0)
    return (torch.linalg.matrix_rank(matrices, rtol=1e-5) < min(matrices.shape[-2:])).any()


def takes_noise_for_rank(arguments, results):
    bounds = [arguments.get(name) for name in ("tol", "rtol", "rcond", "atol")]
    is_tight = any(bound is not None and (torch.as_tensor(bound) <= 0).any() for bound in bounds)
    return is_tight and lacks_rank(arguments, results)


# Where PyTorch has no one answer, or a wrong one. docs/ops.md gives Frit's.
PASSED_OVER = {
    "empty": lambda *_: True,
    # The positions may overlap.
    "as_strided_scatter": lambda arguments, _: arguments["src"].squeeze().dim() > 1,
    # Its kernels skip different products with 0, or order a sum differently.
    "conv|grid_sampler|upsample_(bi|tri|lin)|elu|[._]norm|(var|std)_mean|prod": is_not_finite,
    "signbit|copysign|[cp]dist|cross_entropy_loss": is_not_finite,
    "trapez|trapz|polynomial|nanmedian.dim": is_not_finite,
    "polygamma|zeta|max_pool3d_with_indices": is_not_finite,
    "conv|pixel_|native_(layer|group)_norm|aten.batch_norm|addmv|var|std": is_empty,
    # It rounds on the way, where Frit keeps f32.
    "grid_sampler|gru|lstm|rnn|logit|index_(put|add)|scatter": has_halves,
    # Its eps is 0 in f16, and large integers are infinite.
    "cosine_similarity": lambda arguments, results: (
        results[0].dtype == torch.float16 and len(floats_of(arguments)) < 2
    ),
    # Its exponential overflows, where the loss does not.
    "soft_margin_loss": lambda _, results: results[0].isinf().any(),
    r"isin\.": lambda arguments, _: arguments["assume_unique"],
    # The root magnifies any rounding.
    r"\.norm|vector_norm": lambda arguments, _: (
        0 < (arguments.get("p") or arguments.get("ord") or 1) < 0.25
    ),
    "embedding_bag": leaves_indices_out,
    "searchsorted|bucketize": is_unsorted,
    # Vectors have open signs, tied positions are open, and so is a factor that broke down.
    r"svd\.|eigh|kthvalue|aten.mode|cholesky_ex": lambda *_: True,
    "cholesky|linalg|geqrf|qr|[._]lu_|solve|det": is_not_finite,
    # Rounding errors decide what stands in for the missing directions.
    r"geqrf|[._]qr|linalg_cond|pinverse": lacks_rank,
    "matrix_rank|pinv": takes_noise_for_rank,
    # It has seven digits.
    "special_bessel": lambda _, results: results[0].dtype == torch.float64,
    # Products that wrap, sums that cancel, and pivots that tie.
    "lcm|nansum": lambda arguments, _: (
        not arguments["self"].is_floating_point() and largest(tensors_of(arguments)) > 100
    ),
    "triplet": lambda arguments, _: not arguments["anchor"].is_floating_point(),
    "[._]lu_": lambda arguments, _: tensors_of(arguments)[0].double().frac().eq(0).all(),
    # An infinity has no integer.
    "nansum": lambda arguments, results: (
        not results[0].is_floating_point() and arguments["self"].isinf().any()
    ),
    # Both of its points are zeros, which PyTorch misses by a rounding error.
    "blackman": lambda arguments, _: arguments["window_length"] == 2,
    "trapez|trapz|_unsafe_masked|matrix_rank|pinv": is_empty,
    # Which of the sums overflow depends on their order.
    "trapz|trapez": lambda arguments, _: (
        not arguments["y"].is_floating_point() and largest([arguments["y"]]) > 2**60
    ),
    # Random edges are unsorted, and equal elements lie on an edge, where rounding picks the bin.
    "histogram": lambda arguments, _: (
        not isinstance(arguments["bins"], int) or arguments["self"].unique().numel() < 2
    ),
    # It subtracts integers in their own dtype, where they wrap.
    r"aten\.gradient": lambda arguments, _: any(
        not x.is_floating_point() for x in tensors_of(arguments)
    ),
    # It does not check these arguments.
    "fftfreq": lambda arguments, _: arguments["n"] < 0,
    "quantile.scalar": lambda arguments, _: torch.is_tensor(arguments["q"]),
    "pad.d_backward": lambda arguments, _: (
        arguments["self"].dim() > len(arguments["padding"]) // 2 + 2
    ),
    "_aa": lambda _, results: results[0].shape[-1] == 1,
    "upsample_nearest": has_one_size_or_twice,
}
# PyTorch loses digits in these, or lets integers wrap, so its answer in f64 counts too.
JUDGED_IN_F64 = (
    "linalg_(cond|householder|tensorsolve|svdvals)|poisson_nll_loss"
    "|geqrf|polygamma|ndtr|trapz|trapez"
)


def decode(held, tensors):
    if isinstance(held, list):
        return [decode(item, tensors) for item in held]
    if not isinstance(held, dict):
        return held
    if "tensor" in held:
        return tensors[held["tensor"]].clone()
    return DTYPES[held["dtype"]] if "dtype" in held else float(held["float"])


def call(name, arguments):
    """PyTorch's results, or None if it has no such op or refuses the arguments."""
    _, symbol, overload = name.split(".")
    try:
        op = getattr(getattr(torch.ops.aten, symbol), overload)
        for parameter in op._schema.arguments:
            if str(parameter.type) == "List[bool]":
                arguments[parameter.name] = [bool(flag) for flag in arguments[parameter.name]]
        return [
            torch.as_tensor(leaf)
            for leaf in pytree.tree_leaves(op(**arguments))
            if leaf is not None
        ]
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return None


def floats_of(arguments):
    return [x for x in tensors_of(arguments) if x.is_floating_point()]


def largest(tensors):
    return max(
        (x.double().nan_to_num(0, 0, 0).abs().max().item() for x in tensors if x.numel()), default=0
    )


def difference(actual, expected, arguments):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    wrong = actual != expected
    if expected.is_floating_point():
        epsilon = max(torch.finfo(x.dtype).eps for x in [expected, *floats_of(arguments)])
        bound = max(8 * epsilon, 2e-5 if epsilon > 1e-10 else 1e-9)
        scale = expected.double().abs() + min(largest([expected, *floats_of(arguments)]), 100)
        wrong &= ~((actual.double() - expected.double()).abs() <= bound * scale.nan_to_num(0, 0, 0))
        wrong &= ~(actual.isnan() & expected.isnan())
    if not wrong.any():
        return None
    place = tuple(wrong.nonzero()[0].tolist())
    return f"{actual[place].item()}, not {expected[place].item()}, at {list(place)}"


def describe(value):
    if not isinstance(value, torch.Tensor):
        return value
    elements = value.flatten().tolist()
    shown = (
        elements
        if len(elements) <= 6
        else {x for x in map(str, elements) if len(x) < 6 and x[-1] in "nf" or "e+" in x}
    )
    return f"{str(value.dtype)[6:]}{list(value.shape)}{shown or ''}"


def agrees_when_wider(name, arguments, index, ours, theirs):
    """For what PyTorch rounds on the way, as it does a batch norm's mean in halves."""
    halves = (torch.float16, torch.bfloat16)
    if re.search(JUDGED_IN_F64, name) and theirs.is_floating_point():
        wide = pytree.tree_map_only(torch.Tensor, torch.Tensor.double, arguments)
    elif theirs.dtype in halves:
        wide = pytree.tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype in halves else x, arguments
        )
    else:
        return False
    exact = call(name, wide)
    return exact is not None and not difference(ours, exact[index].to(theirs.dtype), arguments)


def compare(case, tensors):
    """None if PyTorch has no answer. Otherwise what differs, which may be nothing."""
    arguments = {key: decode(held, tensors) for key, held in case["arguments"].items()}
    name = case["op"]
    # Only a stable sort defines the order of ties.
    if re.match(r"aten.(arg)?sort", name):
        name = name.replace("default", "stable")
        arguments["stable"] = True
    # These gradients take the forward pass's result on trust.
    if found := re.search("_([cp]dist)_backward", name):
        forward = {key: x for key, x in arguments.items() if key not in ("grad", found[1])}
        forward |= {"compute_mode": 2} if found[1] == "cdist" else {}
        if (distances := call(f"aten._{found[1]}_forward.default", forward)) is None:
            return None
        arguments[found[1]] = distances[0]
    expected = call(name, pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
    if expected is None or any(
        re.search(ops, name) and applies(arguments, expected)
        for ops, applies in PASSED_OVER.items()
    ):
        return None
    if "topk" in name:
        expected = expected[:1] if arguments["sorted"] else []
    for index, (ours, theirs) in enumerate(
        zip(decode(case["results"], tensors), expected, strict=False)
    ):
        problem = difference(ours, theirs, arguments)
        if problem and not agrees_when_wider(name, arguments, index, ours, theirs):
            shown = pytree.tree_map(describe, arguments)
            return f"seed {case['seed']}: result {index} is {problem}, for {shown}"
    return ""


def map_surviving_crashes(function, items):
    """Gives None for an item that kills the process, as some arguments do in PyTorch."""
    results = []
    while len(results) < len(items):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            faulthandler.disable()
            try:
                for item in items[len(results) :]:
                    os.write(writer, json.dumps(function(item)).encode() + b"\n")
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(writer)
        with open(reader) as lines:
            results += map(json.loads, lines)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status <= 0
        results += [None] if status < 0 else []
    return results[: len(items)]


def test_random_calls_match_eager(tmp_path):
    seed, programs = os.environ.get("FRIT_SEED", "0"), os.environ.get("FRIT_PROGRAMS", "1000")
    subprocess.run(["tests/fuzz/aten_cases", tmp_path, seed, programs], check=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    tensors = safetensors.torch.load((tmp_path / "tensors.safetensors").read_bytes())
    cases = json.loads((tmp_path / "cases.json").read_text())
    verdicts = collections.defaultdict(list)
    for case, verdict in zip(
        cases, map_surviving_crashes(lambda case: compare(case, tensors), cases), strict=True
    ):
        if verdict is not None:
            verdicts[case["op"]].append(verdict)
    print(f"{sum(map(len, verdicts.values()))} calls of {len(verdicts)} ops were compared")
    assert len(verdicts) > 300
    failures = [
        f"{name} ({len(wrong)} of {len(found)}): {min(wrong, key=len)}"
        for name, found in sorted(verdicts.items())
        if (wrong := list(filter(None, found)))
    ]
    assert not failures, "\n".join(failures)

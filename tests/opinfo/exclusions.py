"""The calls that have no one right answer, or where docs/ops.md says that Frit departs from it.

Their dtypes, shapes and strides are still compared. So are those of calls that draw random numbers.
"""

import re

import torch

from tests.opinfo.samples import Sample, Tensors


def _always(*_) -> bool:
    return True


def _at(*edges: str):
    return lambda _, edge, __: edge in edges


def _has_open_ties(sample: Sample, _, tensors: Tensors) -> bool:
    has_ties = tensors[0].detach().unique().numel() < tensors[0].numel()
    return has_ties and not sample.given.kwargs.get("stable")


def _has_huge_pairs(_, edge: str, tensors: Tensors) -> bool:
    x = tensors[0]
    return edge == "huge" and x.dim() > 1 and x.numel() == 2 * x.size(1)


def _has_huge_singles(_, edge: str, tensors: Tensors) -> bool:
    x = tensors[0]
    return edge == "huge" and x.requires_grad and min(x.shape, default=1) == 1


def _has_huge_factors_and_a_zero(_, edge: str, tensors: Tensors) -> bool:
    return edge == "huge" and bool((tensors[0] == 0).any())


def _has_f64_gradient(_, __, tensors: Tensors) -> bool:
    return tensors[0].requires_grad and tensors[0].dtype == torch.float64


def _has_scaled_f64_gradient(sample: Sample, edge: str, tensors: Tensors) -> bool:
    return edge in ("huge", "tiny") and _has_f64_gradient(sample, edge, tensors)


def _has_huge_f16(_, edge: str, tensors: Tensors) -> bool:
    return edge == "huge" and tensors[0].dtype == torch.float16


def _has_f16_gradient(_, __, tensors: Tensors) -> bool:
    return tensors[0].requires_grad and tensors[0].dtype == torch.float16


def _has_zero_or_infinite_weights(sample: Sample, edge: str, _) -> bool:
    return edge in ("masked", "zeros", "ties") and sample.given.kwargs.get("weight") is not None


def _has_infinite_norms(sample: Sample, edge: str, _) -> bool:
    return edge == "masked" and "max_norm" in sample.given.kwargs


def _has_infinite_singular_values(sample: Sample, edge: str, _) -> bool:
    orders = [*sample.given.args[:1], sample.given.kwargs.get("ord")]
    return edge == "masked" and any(order in (2, -2, "nuc") for order in orders)


def _has_tied_singular_values(sample: Sample, edge: str, tensors: Tensors) -> bool:
    orders = [*sample.given.args[:1], sample.given.kwargs.get("ord")]
    reads_the_least = sample.op.endswith(("nuc", "svdvals")) or any(
        order in (-2, "nuc") for order in orders
    )
    return reads_the_least and _has_tied_gradient(sample, edge, tensors)


def _has_tied_gradient(_, edge: str, tensors: Tensors) -> bool:
    return edge in ("zeros", "ties", "masked") and tensors[0].requires_grad


def _has_huge_gradient(_, edge: str, tensors: Tensors) -> bool:
    return edge == "huge" and tensors[0].requires_grad


def _has_grown_gradient(_, edge: str, tensors: Tensors) -> bool:
    return edge in ("large", "huge") and tensors[0].requires_grad


def _is_f64(_, __, tensors: Tensors) -> bool:
    return tensors[0].dtype == torch.float64


def _is_f16(_, __, tensors: Tensors) -> bool:
    return tensors[0].dtype == torch.float16


def _has_integers(_, __, tensors: Tensors) -> bool:
    return not tensors[0].is_floating_point()


def _has_gradient(_, __, tensors: Tensors) -> bool:
    return tensors[0].requires_grad


# The reason, the ops, and a test of the sample, the edge's name and the tensors.
_EXCLUSIONS = [
    ("its memory is not initialised", "(new_)?empty.*", _always),
    ("PyTorch leaves the order of ties open", "topk|(arg|m)?sort|kthvalue|mode", _has_open_ties),
    ("a zero times an infinity makes the result itself NaN", "(masked.)?(cum)?prod", _at("masked")),
    ("the order decides if they overflow before the zero", "prod", _has_huge_factors_and_a_zero),
    ("PyTorch's slope is the f32 nearest to 1/6", ".*hardsigmoid", _has_f64_gradient),
    ("PyTorch's gradient cancels to 0", ".*sinc.*", _at("tiny")),
    (
        "one element normalises to a constant, so its gradient is a rounding error",
        ".*(normalize|cosine_similarity)",
        _has_huge_singles,
    ),
    ("two elements normalise to constants, with no gradient", ".*batch_norm.*", _has_huge_pairs),
    (
        "over one or two elements the gradient is a rounding error, and no wider dtype shows that",
        ".*(layer_norm|cosine_similarity)",
        _has_scaled_f64_gradient,
    ),
    ("Frit rounds the gradient for each tap in depth", ".*conv.*3d", _has_huge_f16),
    (
        "PyTorch's terms overflow and sum to NaN, not to an infinity",
        "pow|__rpow__",
        _has_f16_gradient,
    ),
    (
        "PyTorch traces a backward pass that is NaN if the total weight is 0 or a weight infinite",
        ".*(nll_loss|cross_entropy)",
        _has_zero_or_infinite_weights,
    ),
    (
        "PyTorch's gradient is 0 or turned round where the radius is not positive",
        "polar",
        _has_tied_gradient,
    ),
    (
        "PyTorch gives the initial value no share of a tie's gradient",
        "_segment_reduce.*",
        _has_tied_gradient,
    ),
    (
        "the terms of the gradient cancel or underflow",
        "logcumsumexp|renorm|special.erfcx",
        _has_huge_gradient,
    ),
    ("PyTorch's 1 + a rounds to 1, which drops Euler's constant", "igammac", _at("tiny")),
    ("the boundaries must be sorted", "bucketize|searchsorted|histogram", _at("ties", "masked")),
    ("widening a range of one point by 1 leaves it no width", "histc|histogram", _at("huge")),
    ("PyTorch has only seven digits of these", r"special.bessel_[jy].", _is_f64),
    ("PyTorch's value at a pole is a large rounding error", ".*polygamma.*", _has_integers),
    ("PyTorch's steps overflow in f16", "matrix_exp", _is_f16),
    (
        "the matrix is so ill-conditioned that the gradient is mostly rounding errors",
        "(linalg.)?(householder_product|ormqr|lu_solve)",
        _has_grown_gradient,
    ),
    (
        "a singular value of zero leaves the gradient open",
        r"norm\.nuc|linalg\.(svdvals|(matrix_)?norm.*)",
        _has_tied_singular_values,
    ),
    (
        "the algorithm decides which results an infinity makes NaN",
        r"fft\.i?[rh]?fft.?|i?stft",
        _at("masked", "huge"),
    ),
    (
        "a row with an infinite norm becomes NaN, which PyTorch's maximum skips",
        ".*embedding_bag",
        _has_infinite_norms,
    ),
    ("PyTorch gives overwritten elements a gradient", "as_strided_scatter", _has_gradient),
    ("PyTorch's kernels differ on a NaN under a norm", ".*[cp]dist", _at("masked")),
    ("kernels skip different products of an infinity and zero padding", ".*conv.*", _at("masked")),
    ("PyTorch's positions overflow, which can crash it", ".*grid_s.*", _at("masked", "huge")),
    (
        "LAPACK takes no infinity, and PyTorch may crash on one",
        r"(linalg\.)?(eig|svd|lstsq|pinv|matrix_rank|cond$|pca).*",
        _at("masked", "huge"),
    ),
    (
        "the order of elimination decides which factors an infinity makes NaN",
        r"(linalg\.)?(cholesky|lu|qr|householder).*",
        _at("masked"),
    ),
    (
        "Frit fails on the singular values of a matrix that is not finite, and PyTorch may not",
        r"linalg\.(matrix_)?norm.*|norm\.nuc",
        _has_infinite_singular_values,
    ),
    (
        "equal or zero singular values leave the vectors open",
        r"(linalg\.)?(svd|eigh)",
        _at("ties", "zeros"),
    ),
    (
        "the scores overflow, or the softmax saturates and leaves a gradient of rounding errors",
        ".*attention.*",
        _at("masked", "large", "huge"),
    ),
    (
        "the softmax magnifies the rounding of large logits",
        ".*linear_cross_entropy.*",
        _at("large"),
    ),
]


def has_open_strides(sample: Sample) -> bool:
    """The first may ask for strides that overlap. PyTorch traces the rest with other strides."""
    return sample.op.endswith("empty_strided") or sample.op.startswith(("unique", "ldexp", "lcm"))


def is_excluded(sample: Sample, edge: str, tensors: Tensors) -> bool:
    return any(
        re.fullmatch(ops, sample.op) and applies(sample, edge, tensors)
        for _, ops, applies in _EXCLUSIONS
    )

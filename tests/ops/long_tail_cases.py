"""Special functions, statistics, linear algebra, and ops whose shapes depend on data."""

from tests.ops.elementwise_cases import calls

_POLYNOMIALS = [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he"),
    *("laguerre_polynomial_l", "legendre_polynomial_p"),
]
_SPECIAL = (
    "entr erfcx i0e i1 i1e log_ndtr ndtr ndtri bessel_j0 bessel_j1 bessel_y0 bessel_y1 "
    "modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 "
    "scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0"
)

SPECIAL_FUNCTIONS = [
    *calls(" ".join(f"special_{name}" for name in _SPECIAL.split()), "p"),
    *calls(
        " ".join(f"special_{name}" for name in _POLYNOMIALS),
        "p, index[0, :1]",
        "p, 3",
        "0.3, picks",
    ),
    *calls("digamma erfinv i0 deg2rad rad2deg", "p"),
    *calls("angle isposinf isneginf isreal frexp", "s"),
    *calls("igamma igammac logaddexp2 ldexp nextafter heaviside", "p, positive4"),
    *calls("special_xlog1py special_zeta float_power", "p + 1, positive4", "2, p", "p + 1, 2"),
    *calls("gcd lcm", "n, n_column"),
    "aten.polygamma(2, p)",
    "aten.mvlgamma(p + 2, 3)",
    *calls("real conj conj_physical _conj_physical resolve_conj resolve_neg", "x + 1"),
]

TAPERS_AND_RANGES = [
    *calls(
        "hann_window hamming_window bartlett_window blackman_window kaiser_window",
        "7",
        "6, False",
        "1",
    ),
    *calls("hamming_window", "5, True, 0.6", "5, True, 0.6, 0.3"),
    "aten.kaiser_window(5, True, 4.0)",
    *calls("fft_fftfreq fft_rfftfreq", "5", "6, 0.5"),
    *calls("fft_fftshift fft_ifftshift", "x", "x, [0]"),
    "aten.logspace(0, 2, 4, 2.0)",
    "aten.logspace(4.3, 2.9, 3, 2.0, dtype=torch.int64)",
    "aten.logspace(4.3, 2.9, 1, 2.0, dtype=torch.int64)",
    *calls("tril_indices triu_indices", "3, 4, 1"),
    "aten.new_empty_strided(x, [2, 3], [1, 2]).fill_(2)",
]

# `run_decompositions` fails on the first, and gives the second private ops that Frit lacks.
AS_EXPORTED = [
    *calls("linspace logspace", "half64.float(), 2, 3", "1, five, 3", "half64.float(), five, 3"),
    "torch.histogramdd(w45 * 1e-10, [2] * 5, density=True)[0].isnan()",
    *calls("histogramdd", "w45[:, :2], [2, 3]", "w45[:, :2], [tenths * 9, tenths * 7]"),
]

STATISTICS = [
    *calls("median nanmedian", "x", "x, 1", "cube, 0, True"),
    "aten.nanmedian(rows[:2], 1)[0]",
    "aten.kthvalue(x, 2)",
    "aten.mode(clashes)[0]",
    *calls("quantile nanquantile", "x, 0.3", "cube, p[0], 1, True, interpolation='nearest'"),
    *calls("nansum nanmean", "rows[:2]", "rows[:2], [1]"),
    "aten.histc(x, 4)",
    *calls("histogram", "x, 3", "x, tenths"),
    *calls("cummax cummin", "rows, 1"),
    "aten.logcumsumexp(x, 1)",
    *calls("trapezoid trapz cumulative_trapezoid", "x", "x, v4"),
    "torch.trapezoid(F.pad(u8, [1, 1]), dx=0.5)",
    "torch.trapezoid(torch.stack([i32, i32 * 0 + 2**30, i32, i32 * 0 - 2**30, i32]), dim=0)",
    *calls("gradient", "x", "x, dim=[1]", "x, spacing=2, dim=[0]", "x, spacing=[2.0, 3.0]"),
    *calls("gradient", "x, spacing=[2.0], dim=[1]", "v4, spacing=[positive4.cumsum(0)]"),
    "aten.gradient(x, spacing=[positive4.cumsum(0)], dim=[1], edge_order=2)",
    "aten.bucketize.Scalar(0.05, tenths)",
    "aten.searchsorted.Scalar(tenths, 0.05)",
    "aten.isin.Scalar_Tensor(2, picks)",
    "aten.isin.Tensor_Scalar(picks, 2)",
    "aten.norm.ScalarOpt_dtype(x, 3, dtype=torch.float64)",
    "aten.norm.ScalarOpt_dim_dtype(x, 3, [1], False, dtype=torch.float64)",
    "aten.msort(x)",
]

REARRANGING = [
    *calls("alias_copy detach_copy squeeze_copy t_copy diagonal_copy unbind_copy", "x"),
    *calls("fliplr flipud rot90 matrix_H linalg_diagonal diagflat", "x + 1"),
    *calls("squeeze_copy unsqueeze_copy", "cube[:1], 0"),
    *calls("permute_copy", "x, [1, 0]"),
    *calls("select_copy transpose_copy", "x, 1, 0"),
    *calls("narrow_copy slice_copy unfold_copy", "x, 1, 1, 2"),
    *calls("split_copy unsafe_split unsafe_chunk", "x + 1, 2"),
    *calls("split_with_sizes_copy unsafe_split_with_sizes", "x + 1, [1, 2]"),
    *calls("view_copy", "x, [2, 6]"),
    *calls("view.dtype view_copy.dtype", "x + 1, torch.int16", "i32 + 1, torch.int64"),
    "aten.squeeze_copy(cube[:1], [0])",
    "aten.expand_copy(v4, [2, 4])",
    "aten.as_strided_copy(x, [2, 2], [1, 3], 1)",
    *calls("atleast_1d atleast_2d atleast_3d", "five + 1", "[v4 + 1, x + 1]"),
    *calls("hsplit vsplit dsplit", "image[:, :, :4] + 1, 2", "image + 1, [1]"),
    *calls("dstack column_stack block_diag", "[x, y]"),
    "aten.cartesian_prod([v3, v4])",
    "aten._chunk_cat([x, y], 0, 2)",
    *calls("sum_to_size", "cube, [1, 4]", "i32.max(), []"),
]

PLACING = [
    "cube.scatter_add(0, picks.clamp(max=1).view(2, 1, 1).expand(2, 3, 4), cube * 2)",
    "cube.scatter(1, picks.view(1, 2, 1).expand(2, 2, 4), cube[:, :2] * 2)",
    "cube.scatter(0, picks.clamp(max=1).view(2, 1, 1).expand(2, 3, 2), cube * 2)",
    "aten.put(x, picks, v3[:2], True)",
    "aten.index_reduce(x, 0, repeats, y, 'amax')",
    "aten._unsafe_index_put(x, [picks], v4)",
    "aten._unsafe_masked_index(x, mask[:2], [picks], 7)",
    "aten._unsafe_masked_index_put_accumulate(x, mask[:2], [picks], y[:2])",
    "aten.segment_reduce(v4, 'mean', lengths=repeats)",
    "aten.max_unpool2d(*aten.max_pool2d_with_indices(image, [2, 2]), [7, 6])",
    "aten.max_unpool3d(*aten.max_pool3d_with_indices(video, [2, 2, 2]), [4, 5, 3], [2, 2, 2], "
    "[0, 0, 0])",
    "aten.fractional_max_pool2d(image, [2, 2], [3, 4], image[:, :, 0, :2].sigmoid())",
    "aten.fractional_max_pool3d(video, [2, 2, 1], [2, 3, 2], image[:, :, 0, :3].sigmoid())",
    *calls("_upsample_nearest_exact3d", "video, [5, 3, 4]", "video, None, [2.0, 1.0, 2.0]"),
    "aten.renorm(x, 2, 0, 1.5)",
    "aten.embedding_renorm(x, picks, 1.5, 2.0)",
    *calls("rrelu", "x"),
    "aten.rrelu_with_noise_functional(x, y)[0]",
]

GRADIENTS_OF_THE_TAIL = [
    "aten._cdist_backward(square, x, y, 3.0, torch.cdist(x, y, 3.0))",
    "aten._pdist_backward(v3, x, 3.0, F.pdist(x, 3.0))",
    "aten.upsample_linear1d_backward(signal, [9], [2, 4, 4], False)",
    "aten.upsample_trilinear3d_backward(video, [4, 5, 3], [2, 4, 2, 7, 2], True)",
    *calls(
        "_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward",
        "image, [7, 6], [2, 4, 9, 4], False",
    ),
    "aten.replication_pad1d_backward(signal, signal[..., :6], [1, 2])",
    "aten.replication_pad2d_backward(image, image[..., :5, :], [1, -1, 2, 0])",
    "aten.replication_pad3d_backward(video, video[:, :, :3, :3, :2], [1, 0, 1, 1, 0, 1])",
    "aten.grid_sampler_3d_backward(video, video, video[:, :3].permute(0, 2, 3, 4, 1), 0, 0, "
    "False, [True, True])",
    "aten.fractional_max_pool2d_backward(image[..., :2, :2], image, [2, 2], [2, 2], "
    "torch.arange(32).view(2, 4, 2, 2))",
    "aten.fractional_max_pool3d_backward(video[..., :1, :2, :2], video, [2, 2, 2], [1, 2, 2], "
    "torch.arange(32).view(2, 4, 1, 2, 2))",
    "aten.masked_scatter_backward(x, mask, [2, 4])",
]

MARGINS = [
    "aten.cosine_embedding_loss(x, y, v3.sign())",
    *calls("hinge_embedding_loss soft_margin_loss", "x, y.sign()"),
    "aten.margin_ranking_loss(x, y, v4.sign().expand(3, 4), 0.5)",
    "aten.multi_margin_loss(x, repeats, 2)",
    *calls("multilabel_margin_loss multilabel_margin_loss_forward", "square[:2], index - 1, 1"),
    "aten.poisson_nll_loss(x, p * 5, True, True, 1e-8, 1)",
    "aten.triplet_margin_loss(x, y, p)",
    *calls("pairwise_distance dist", "x, y"),
]

MULTILINEAR = [
    "aten.addbmm(w45[:3], cube, cube245, alpha=2)",
    "aten.addr(x, v3, v4)",
    *calls("inner kron linalg_vecdot", "x, y"),
    *calls("cross linalg_cross", "square, square.t(), dim=1"),
    "aten.vdot(v4, positive4)",
    "aten.trace(x)",
    "aten.bilinear(square, x, cube)",
    "aten._trilinear(square, cube, x, [1, 3], [0], [1, 2], [2, 3])",
    "aten.linalg_multi_dot([square, x, w45])",
    "aten.linalg_vander(v4)",
    "aten._int_mm(i8, i8.t())",
    "aten._grouped_mm(q[0, 0].bfloat16(), k[:, :2].reshape(2, 8, 8).bfloat16(), "
    "picks.flip(0).int() + 1)",
]

# In f64, where PyTorch's own rounding errors are small too.
_A, _B, _POSITIVE = "f64[:, :3]", "f64", "(f64 @ f64.t())"
_LU = f"*aten.linalg_lu_factor_ex({_A})[:2]"
FACTORIZATIONS = [
    *calls("cholesky linalg_cholesky linalg_cholesky_ex linalg_eigvalsh logdet", _POSITIVE),
    *calls("linalg_inv linalg_inv_ex linalg_det linalg_slogdet slogdet linalg_matrix_exp", _A),
    *calls(
        "linalg_lu linalg_lu_factor linalg_lu_factor_ex _lu_with_info geqrf linalg_qr qr",
        _B,
        f"{_B}.t()",
    ),
    *calls("linalg_solve linalg_solve_ex", f"{_A}, {_B}"),
    *(f"aten.{name}({_A})[0]" for name in ("_linalg_det", "_linalg_slogdet")),
    *(f"aten.{name}({_POSITIVE})[1].abs()" for name in ("linalg_eigh", "_linalg_eigh")),
    *(f"aten.{name}({_B})[0].abs()" for name in ("linalg_svd", "_linalg_svd", "svd")),
    *calls("cholesky_solve triangular_solve", f"{_B}, {_POSITIVE}"),
    f"aten.cholesky_inverse({_POSITIVE})",
    f"aten.linalg_solve_triangular({_POSITIVE}, {_B}, upper=True)",
    f"aten.linalg_lu_solve({_LU}, {_B})",
    f"aten.lu_solve({_B}, {_LU})",
    f"aten.lu_unpack({_LU})",
    f"aten.linalg_householder_product(*aten.geqrf({_A}))",
    f"aten.ormqr(*aten.geqrf({_A}), {_B})",
    f"aten.linalg_matrix_power({_A}, -3)",
    f"aten.linalg_tensorinv({_A}, 1)",
    f"aten.linalg_tensorsolve({_A}, {_B}[:, 3])",
    *calls("linalg_svdvals pinverse linalg_cond linalg_norm", _B),
    *calls("linalg_cond linalg_norm linalg_matrix_norm", f"{_A}, 'nuc'", f"{_A}, -2"),
    *calls(
        "linalg_pinv linalg_matrix_rank",
        f"{_B}, 0.5",
        f"{_B}, half64",
        f"{_B}, atol=0.5",
        f"{_B}, rtol=half64",
    ),
    f"(aten._linalg_check_errors(aten.linalg_inv_ex({_A})[1], 'inv', is_matrix=True), x)[1]",
]

SHAPES_FROM_DATA = [
    *calls("nonzero argwhere nonzero_numpy", "i64", "mask[1]", "two"),
    "aten.where.default(mask)",
    "aten.nonzero_static(mask, size=7)",
    "aten.masked_select(x, mask[0])",
    "x[mask] * y[mask]",
    "x[:, mask[0]].sum(1)",
    *calls("bincount", "repeats", "repeats, v3, 5"),
    "aten._unique(i64, return_inverse=True)",
    "aten._unique2(i64, return_inverse=True, return_counts=True)",
    "aten.unique_dim(clashes, 1, return_inverse=True, return_counts=True)",
    "aten.unique_consecutive(clashes, True, True)",
    *calls("repeat_interleave", "repeats", "x, repeats, 0"),
    "x.new_ones(repeats.sum().item(), 2)",
    "x[: two.item()]",
]

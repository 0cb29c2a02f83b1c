"""Reductions, products, windows, norms and losses."""

from tests.ops.elementwise_cases import calls

REDUCTIONS = [
    *calls("sum prod", "x", "i8", "mask", "five", "no_rows", "i8, dtype=torch.int8"),
    *calls("sum mean", "cube, [0, -1], True", "rows, [1]", "no_rows, [0]", "long.half(), [1]"),
    *calls("mean", "x", "five, [0]", "i32, dtype=torch.float32"),
    *calls("prod", "cube, 1, True"),
    *calls("max min argmax argmin aminmax", "cube", "five"),
    *calls("max min argmax argmin", "rows, 1", "i8, 0, True"),
    *calls("amax amin", "rows, [1]", "cube, [0, 2], True", "mask"),
    "aten.argmax(cube, None, True)",
    *calls("any all", "rows", "mask, 1", "u8, 0, True", "no_rows, [0]", "i32, []"),
    *calls("count_nonzero", "i32", "mask, [1]"),
    *calls("var std var_mean std_mean", "x", "cube, [1], False, True", "large, correction=2"),
    *calls("var", "five", "bf16, [1]"),
    *calls("logsumexp", "rows, [1]", "cube, [0, 2], True", "i32, [0]"),
    *(f"aten.linalg_vector_norm(x * mask, {order}, [1])" for order in (2, 1, 0, 3, "inf", "-inf")),
    *calls("norm", "x", "cube, 1, [1], True"),
    "F.normalize(f16)",
    *calls("cumsum cumprod", "signal, -1", "i8, 0", "mask, 1", "five, 0", "no_rows, 0", "f16, 1"),
    *calls("sort argsort", "x, 0", "x, 1, True", "five", "rows, stable=True, descending=True"),
    *calls("topk", "x, 2", "signal, 3, 1, False", "x, 0"),
    *calls("bucketize", "s, n.float()", "i64, n, right=True, out_int32=True"),
    *calls("searchsorted", "x.sort()[0], y, side='right'", "x, y, sorter=x.argsort()"),
    *calls("isin", "i64, n", "i32, none, invert=True"),
    *calls("cdist", "cube, x", "x, y, 1"),
    "aten._cdist_forward(x, y, inf, None)",
    "aten._native_batch_norm_legit(x, v4, v4, y[0], positive4, False, 0.1, 1e-5)[0]",
    *calls("pdist _pdist_forward", "w45", "x, 1"),
    *calls("softmax log_softmax _safe_softmax", "rows, 1", "cube, 0", "f16, -1", "five, 0"),
    *calls("softmax log_softmax", "i32, 1, torch.float64", "no_rows, 0"),
    *calls("_softmax _log_softmax", "x, 1, False"),
]

PRODUCTS = [
    *calls("linear", "cube, x, v3", "v4, x", "cube, v4", "f16, f16", "no_rows, square, v3"),
    *calls("matmul", "v4, v4", "x, v4", "v4, w45", "cube, w45", "x, cube245", "v4, cube245"),
    *calls("matmul", "cube[:, None], cube245", "i32, i32.t()", "no_rows.t(), no_rows"),
    "aten.dot(v4, positive4)",
    "aten.mv(x, v4)",
    "aten.mm(f64, f64.t())",
    "torch._int_mm((x * 30).to(torch.int8), (x * 20).to(torch.int8).t())",
    "aten.bmm(cube, cube245)",
    "aten.addmv(v3, x, v4, alpha=2)",
    *calls("addmm", "v3, x, y.t()", "square, x, y.t(), beta=0.5, alpha=-2"),
    "aten.baddbmm(w45[0], cube, cube245, beta=2)",
    "aten.outer(v3, n)",
    *(
        f"torch.einsum('{equation}', {operands})"
        for equation, operands in (
            ("bhqd,bhkd->bhqk", "q, k"),
            ("bhqk, bhkd -> bqhd", "q[..., :4], v"),
            ("...ij,jk", "cube, w45"),
            ("ij->i", "i8"),
            ("...i,...i->...", "cube, x[:1]"),
            ("ij,ij->", "x, y[:, :1]"),
            ("ii", "square"),
            ("iji->ji", "cube[:, :, :2]"),
            ("i,j->ji", "v3, v4"),
            ("ab,bc,Ac", "x, w45, w45"),
            ("abc,d->b", "cube, v3"),
        )
    ),
    *calls("tensordot", "cube, cube245, [0, 2], [0, 1]", "v3, x, [], []"),
    "aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, is_causal=True)[0]",
    "aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, attn_mask=x, scale=0.5)[1]",
    "aten._scaled_dot_product_flash_attention_for_cpu_backward(q.cos(), q, k, k.sin(), "
    "(q @ k.mT).softmax(-1) @ k.sin(), (q @ k.mT).logsumexp(-1), 0.0, False, scale=1.0)",
    *calls(
        "scaled_dot_product_attention",
        "q, k, v",
        "q, k, v, x, scale=0.5",
        "q, k, v, x.masked_fill(~mask, -inf)",
        "q, k, v, is_causal=True",
        "q, k[:, :2], v[:, :2], mask, enable_gqa=True",
        "q[0, 0], k[0, 0], v[0, 0]",
        "q.half(), k.half(), v.half()",
    ),
]

WINDOWS = [
    *calls("conv1d", "signal, w1, v6, [2], [1]", "signal[0], w1[:, :2], None, [1], 'same', [2], 2"),
    *calls("conv2d", "image, w2", "image[0], w2, v6, [2, 1], [1, 2], [1, 2]", "image[:0], w2"),
    *calls("conv2d", "image, w2, v6, [1], 'same'", "image, w2[:4, :1], v4, [2], [1], [1], 4"),
    *calls("conv3d", "video, w3[:, :2], v6, [2, 1, 1], [1, 0, 1], [2, 1, 1], 2"),
    *calls("conv3d", "video, w3, None, [1], 'same'"),
    "aten.conv_transpose1d(signal, w1[:4], v4, [3], [4], [1])",
    "aten.conv_transpose2d(image, w2[:4, :3], v6, [2, 1], [1, 0], [1, 0], 2, [1, 2])",
    "aten.conv_transpose3d(video, w3[:4], None, [2])",
    "aten.conv_transpose1d(signal, w1[:4], v4, [3], [2], [1])",
    "aten.conv_transpose2d(image, w2[:4, :3], v6, [1, 2], [1, 1], [0, 1], 2)",
    "aten.conv_transpose2d(image, w2[:4].repeat(1, 1, 2, 2), v4, [3, 2], [2, 1])",
    "aten.conv_transpose3d(video, w3[:4], None, [2, 3, 1], [0, 1, 0])",
    "aten.convolution(image, w2, v6, [1, 2], [1, 1], [1, 1], False, [0, 0], 1)",
    "F.unfold(image, [3, 2], [1, 2], [1, 0], [2, 1])",
    "F.fold(cube, [3, 3], [3, 1], padding=[1, 0], stride=2)",
    *calls("max_pool1d max_pool1d_with_indices avg_pool1d", "signal, [3], [2], [1]"),
    *calls(
        "max_pool2d max_pool2d_with_indices",
        "image, [2, 3]",
        "holes, [3, 3], [2, 2], [1, 1]",
        "image[0], [3, 2], [2, 3], [1, 1], [2, 1], True",
    ),
    *calls("max_pool3d max_pool3d_with_indices avg_pool3d", "video, [2, 3, 2], [1, 2, 2], [1]"),
    *calls(
        "avg_pool2d",
        "image.half(), [2, 2]",
        "image, [3, 3], [2, 2], [1, 1], True",
        "image, [3, 2], [2, 3], [1, 1], True, False",
        "image, [2, 2], [], [0], False, True, 3",
    ),
    *calls("adaptive_avg_pool1d adaptive_max_pool1d", "signal, [4]"),
    *calls("adaptive_avg_pool2d", "image, [1, 1]", "image, [7, 6]", "image[0], [9, 4]"),
    *calls("_adaptive_avg_pool2d adaptive_max_pool2d", "image, [3, 2]", "holes, [1, 3]"),
    *calls("adaptive_avg_pool3d _adaptive_avg_pool3d adaptive_max_pool3d", "video, [2, 3, 1]"),
    *(
        f"F.interpolate({x}, {size}, mode='{mode}')"
        for x, modes in (
            ("signal", "nearest nearest-exact linear"),
            ("image", "nearest nearest-exact bilinear bicubic"),
            ("video", "nearest trilinear"),
        )
        for mode in modes.split()
        for size in ("size=6", "scale_factor=1.7")
    ),
    "F.interpolate(image, scale_factor=2)",
    "F.interpolate(image, [10, 1], mode='bilinear', align_corners=True)",
    *calls("upsample_nearest1d _upsample_nearest_exact1d", "signal, [13], 1.5"),
    *calls("upsample_nearest2d _upsample_nearest_exact2d", "image, [10, 4], 1.5, None"),
    *calls("upsample_bilinear2d upsample_bicubic2d", "image, [9, 4], True"),
    *calls(
        "_upsample_bilinear2d_aa _upsample_bicubic2d_aa",
        "image, [3, 11], False",
        "image, None, False, [0.3, 0.9]",
    ),
    *calls("grid_sampler", "image, grid, 0, 0, False", "image, grid, 1, 1, True"),
    *calls("grid_sampler_2d", "image, grid * 2, 0, 2, False", "image, grid * 2, 0, 2, True"),
    *calls("grid_sampler_2d", *(f"image, grid, 2, {padding}, False" for padding in range(3))),
    *calls("grid_sampler_3d", "video, video, 0, 1, False", "video, video, 1, 0, True"),
    "aten.upsample_nearest3d(video, [5, 2, 6])",
    "aten.upsample_linear1d(signal, [13], False, 1.5)",
    "aten.upsample_trilinear3d(video, [5, 2, 6], True)",
]

NORMS = [
    *calls("layer_norm", "cube, [4], v4, positive4", "cube, [3, 4], None, x", "bf16, [4]"),
    *calls("native_layer_norm", "cube, [4], v4, None, 0.1"),
    *calls("rms_norm", "cube, [4], v4, 0.1", "x * 1e-4, [3, 4]", "f16 * 0.01, [4]"),
    *calls("group_norm", "image, 2, v4, positive4", "x, 1"),
    "aten.native_group_norm(image, v4, None, 2, 4, 42, 2, 0.1)",
    "F.instance_norm(image, weight=v4, bias=positive4)",
    "F.instance_norm(signal, v4, positive4, use_input_stats=False)",
    "F.batch_norm(image, v4, positive4, positive4, v4)",
    "F.batch_norm(f16, v4, positive4)",
    "F.batch_norm(signal, None, None, v4, training=True)",
    "(lambda *s: (F.batch_norm(image, *s, training=True), s))(v4.clone(), positive4.clone())",
    "aten.native_batch_norm(x, v4, v4, None, None, True, 0.1, 1e-5)",
    "aten._native_batch_norm_legit.no_stats(signal, None, v4, True, 0.1, 1e-5)",
    "aten._native_batch_norm_legit_no_training(image, v4, v4, v4, positive4, 0.1, 1e-5)",
    "aten._native_batch_norm_legit_functional(image, v4, v4, v4, positive4, True, 0.3, 1e-5)",
    *calls("_weight_norm _weight_norm_interface", "x, v3[:, None]", "cube, v4[None, None], 2"),
    *calls("cosine_similarity", "x * mask, y", "cube, v4, -1"),
    *calls("dropout feature_dropout", "image, 0.5, False", "image, 0, True", "image, 1, True"),
    "aten.native_dropout(x, 0.5, False)",
]

# One layer of one hidden unit, with no bias.
_LAYER = "False, 1, 0.0, False, False, False"
_STATE = "cube[:1, :, :1]"

RECURRENT = [
    f"aten.lstm(cube, [{_STATE}] * 2, [w45[:, :4], v4[:, None]], {_LAYER})",
    f"aten.gru(cube, {_STATE}, [y, v3[:, None]], {_LAYER})",
    *calls("rnn_tanh rnn_relu", f"cube, {_STATE}, [y[:1], y[:1, :1]], {_LAYER}"),
    "aten.lstm_cell(x, [y[:, :1], p[:, :1]], w45[:, :4], v4[:, None], v4, positive4)",
    "aten.gru_cell(x, y[:, :1], p, v3[:, None], v3, v3)",
    *calls("rnn_tanh_cell rnn_relu_cell", "x, square, y, square"),
]

LOSSES = [
    *calls("mse_loss l1_loss smooth_l1_loss huber_loss kl_div", "x, p", "x, p * mask, 0"),
    *calls("smooth_l1_loss huber_loss", "x, y, 2, 0.5"),
    "aten.kl_div(x, y, 2, log_target=True)",
    *calls("binary_cross_entropy", "p, p.flip(0)", "p * mask, p, positive4, 0"),
    *calls("binary_cross_entropy_with_logits", "x * 50, p", "x, p, positive4, positive4, 2"),
    *calls("nll_loss nll_loss_nd cross_entropy_loss", "x, labels", "x, labels, positive4, 0"),
    *calls("nll_loss_forward", "x, labels, positive4, 1, -100", "x, repeats, None, 0, 1"),
    *calls(
        "cross_entropy_loss",
        "v4, two",
        "x[1:2], labels[1:2]",
        "image, pixel_labels, positive4, 1, 2, 0.1",
        "x, p, positive4, 1, -100, 0.2",
        "f16, labels, None, 2",
    ),
]

# Each is a draw of many numbers, their mean and their variance.
_BAGS = "w45, torch.cat([picks, repeats]), torch.tensor([0, 2, 2, 5])"
_ALL = "[True, True, True]"

BAGS = [
    *(f"F.embedding_bag(repeats, w45, picks.flip(0), mode='{mode}')" for mode in ("sum", "mean")),
    f"aten.embedding_bag({_BAGS}, mode=1)[0]",
    *(f"aten._embedding_bag({_BAGS}, False, {mode}, padding_idx=0)[0]" for mode in range(3)),
    f"aten._embedding_bag_forward_only({_BAGS}, per_sample_weights=w45[0], "
    "include_last_offset=True)[0]",
]

BACKWARD = [
    "aten._adaptive_avg_pool2d_backward(image[:, :, :3, :4], image)",
    "aten._adaptive_avg_pool3d_backward(video[:, :, :3, :2, :2], video)",
    "aten.avg_pool2d_backward(image[:, :, :4, :4], image, [3, 3], [2, 2], [1, 1], True, "
    "False, None)",
    "aten.avg_pool3d_backward(video[:, :, :2, :2, :1], video, [2] * 3, [], [0] * 3, False, "
    "True, 3)",
    "aten.max_pool2d_with_indices_backward(image[:, :, :3, :2], image, [3, 3], [2, 2], [0, "
    "0], [1, 1], "
    "False, aten.max_pool2d_with_indices(image, [3, 3], [2, 2])[1])",
    "aten.max_pool3d_with_indices_backward(video[:, :, :2, :2, :1], video, [2] * 3, [], "
    "[0] * 3, [1] * 3, "
    "False, aten.max_pool3d_with_indices(video, [2] * 3)[1])",
    "aten.adaptive_max_pool2d_backward(image[:, :, :3, :4], image, "
    "aten.adaptive_max_pool2d(image, [3, 4])[1])",
    "aten.adaptive_max_pool3d_backward(video[:, :, :3, :2, :2], video, "
    "aten.adaptive_max_pool3d(video, [3, 2, 2])[1])",
    "aten.convolution_backward(F.conv2d(image, w2, None, 2, 1) / 9, image, w2, [6], [2, 2], "
    "[1, 1], [1, 1], "
    f"False, [0, 0], 1, {_ALL})",
    "aten.convolution_backward(F.conv_transpose1d(signal, w1[:4], None, 2, 1, 1, 2) / 9, "
    "signal, w1[:4], [8], "
    f"[2], [1], [1], True, [1], 2, {_ALL})",
    "aten.embedding_dense_backward(cube, clashes, 5, 1, False)",
    "aten.embedding_dense_backward(cube, clashes, 3, -1, True)",
    "aten.native_layer_norm_backward(cube.cos(), cube, [4], "
    f"*aten.native_layer_norm(cube, [4], v4, v4, 1e-5)[1:], v4, v4, {_ALL})",
    "aten.native_group_norm_backward(signal.cos(), signal, "
    f"*aten.native_group_norm(signal, v4, v4, 2, 4, 9, 2, 1e-5)[1:], v4, 2, 4, 9, 2, {_ALL})",
    "aten.grid_sampler_2d_backward(image[:, :, :3, :5], image, grid / 2, 0, 0, False, [True, "
    "True])",
    "aten.grid_sampler_2d_backward(image[:, :, :3, :5], image, grid.sign(), 0, 1, True, "
    "[True, True])",
]

RANDOM = [
    ("torch.randperm(6000) / 6000", 1 / 2, 1 / 12),
    ("(torch.randperm(6001).diff() > 0).float()", 1 / 2, 1 / 4),
    ("torch.rand(2, 3000)", 1 / 2, 1 / 12),
    ("torch.rand_like(long, dtype=torch.bfloat16)", 1 / 2, 1 / 12),
    ("torch.randn(2, 3000)", 0, 1),
    ("torch.randn_like(long) - torch.randn_like(long)", 0, 2),
    ("aten.uniform(long, -1, 5)", 2, 3),
    ("aten.normal_functional(long, 3, 2)", 3, 4),
    ("torch.randint(5, [6000])", 2, 2),
    ("torch.randint(-(2**40), 2**40, [6000]) % 2", 1 / 2, 1 / 4),
    ("aten.bernoulli(torch.full_like(long, 0.2))", 0.2, 0.16),
    ("aten.bernoulli.p(long, 0.2)", 0.2, 0.16),
    ("F.dropout(torch.ones_like(long), 0.2)", 1, 0.25),
    ("aten.native_dropout(long, 0.2, True)[1]", 0.8, 0.16),
    ("F.dropout1d(torch.ones(2, 3000, 2), 0.2).prod(2).sqrt()", 1, 0.25),
    ("F.scaled_dot_product_attention(*[torch.ones(6000, 1, 1)] * 3, dropout_p=0.2)", 1, 0.25),
    ("aten.exponential(long, 2)", 1 / 2, 1 / 4),
    ("aten.cauchy(long).atan()", 0, 0.8225),
    ("aten.geometric(long, 0.25)", 4, 12),
    ("aten.log_normal(long).log()", 1, 4),
    ("aten.poisson(torch.full_like(long, 3))", 3, 3),
    ("aten._standard_gamma(torch.full_like(long, 3))", 3, 3),
    ("aten._sample_dirichlet(torch.ones(3000, 2))", 1 / 2, 1 / 12),
    ("aten.multinomial(torch.tensor([1.0, 0, 3]), 6000, True)", 1.5, 0.75),
    ("aten.multinomial(torch.tensor([1.0, 3]).expand(6000, 2), 1)", 0.75, 0.1875),
    ("aten.normal(torch.ones_like(long), torch.ones_like(long))", 1, 1),
    ("aten.normal(torch.ones_like(long), 2.0)", 1, 4),
    ("aten.normal(2.0, torch.ones_like(long))", 2, 1),
    ("aten.normal(2.0, 3.0, [6000])", 2, 9),
    ("aten.randint_like(long, 5)", 2, 2),
    ("aten.randint_like(long, 1, 6)", 3, 2),
    ("aten.alpha_dropout(torch.randn(6000), 0.3, True)", 0, 1),
    ("aten.feature_alpha_dropout(torch.randn(2, 3000, 1), 0.3, True)", 0, 1),
]

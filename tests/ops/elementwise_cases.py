"""Elementwise ops, on special values and on each kind of dtype."""


def calls(names: str, *argument_lists: str) -> list[str]:
    """Each op with each list of arguments."""
    return [f"aten.{name}({arguments})" for name in names.split() for arguments in argument_lists]


UNARY = [
    *calls(
        "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc lgamma sin cos tan asin acos atan "
        "sinh cosh tanh asinh acosh atanh reciprocal sigmoid logit",
        "s",
    ),
    *calls("sqrt exp log tanh sigmoid reciprocal", "i32", "s16", "sb16", "s64"),
    *calls("neg abs floor ceil round trunc sign sgn square positive relu", "s", "i8"),
    *calls("isnan isinf isfinite signbit logical_not", "s", "i32"),
    *calls("frac nan_to_num", "s", "s16", "sb16"),
    *calls("bitwise_not", "i8", "u8", "mask"),
    *calls("sign square", "mask"),
    *calls("round.decimals", "s, decimals=1", "s, decimals=-1"),
    *calls("relu6 hardtanh hardsigmoid hardswish leaky_relu hardshrink softshrink", "s", "s16"),
    *calls("log_sigmoid silu mish softplus elu celu selu", "s", "bf16"),
    # At +Inf PyTorch's own kernels disagree.
    *calls("gelu", "s.clamp(max=1e4)", "f16", "s, approximate='tanh'"),
    "aten.sinc(x * mask)",
    "aten.logit(s, 0.1)",
    "aten.nan_to_num(s, 1, 2, 3)",
    "aten.hardtanh(i32, -2, 3)",
    "aten.leaky_relu(x, 0.2)",
    "aten.threshold(s, 0.5, -4)",
    "aten.softplus(x, 2, 1)",
    "aten.elu(x, 0.5, 2, 3)",
    "aten.celu(x, 2)",
    *calls("prelu", "image, v4", "x, v4[:1]", "v3, five"),
    *calls("glu", "x", "image, 1"),
    "(i64.abs() + 1).exp2().log2().floor()",
    "(torch.arange(-1000, 1000) + two).double().exp2().log2().frac() == 0",
    "(10 ** (torch.arange(-300, 300) + two).double()).log10().frac() == 0",
]

_MIXED = ("i32, f16", "u8, i8", "f16, bf16", "x, half64", "i16, two", "i32, half64", "u8, mask")

BINARY = [
    *calls("add sub rsub mul div atan2 hypot logaddexp xlogy fmod remainder", "s, s_column"),
    *calls("floor_divide pow", "s, s_column", "i8, u8 % 5 + 1"),
    *calls("add div", *_MIXED, "i32, 2.5", "u8, 200", "mask, 2", "five, half64", "no_rows, v3"),
    *calls("add mul", "mask, other_mask", "mask, True"),
    *calls("add sub rsub", "x, y, alpha=-2", "i8, 3, alpha=50"),
    *calls("floor_divide remainder fmod", "n, n_column", "u8, 7", "s, -2.5"),
    *calls("add.Scalar sub.Scalar rsub.Scalar mul.Scalar div.Scalar floor_divide.Scalar", "i32, 3"),
    *(
        f"aten.div({arguments}, rounding_mode={mode!r})"
        for arguments in ("s, s_column", "n, n_column")
        for mode in (None, "trunc", "floor")
    ),
    "aten.div.Scalar_mode(n, -2, rounding_mode='floor')",
    "aten.remainder.Scalar_Tensor(5, n)",
    "aten.floor_divide(five / 5, 0.1)",
    "f16 * 1e-3 * 1e5",
    *(f"s ** {power}" for power in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5)),
    *calls("pow", "i8, 3", "i32, 0.5", "2, x", "2, i64.abs()", "f16, 2"),
    *calls("xlogy", "2, p", "x, 2"),
    *calls("copysign", "s_column, s", "i32, -1"),
    *calls("lerp", "x, y, 0.3", "x, y, p"),
    *calls("addcmul addcdiv", "x, y, p", "f16, f16, f16, value=0.5"),
]

LOGIC = [
    *calls("eq ne lt le gt ge", "s, s_column", "i32, 2.5"),
    *calls("eq lt", "u8, i8", "mask, other_mask", "tenths.half(), 0.1"),
    *calls("isclose", "s, s_column", "s, s_column, 0.5, 1, True", "i32, i32 + 1"),
    *calls("bitwise_and bitwise_or bitwise_xor", "u8, i8", "mask, other_mask", "i32, 6", "6, i32"),
    *calls("__and__ __or__ __xor__", "mask, other_mask", "i64, 5"),
    *calls("bitwise_left_shift bitwise_right_shift __lshift__ __rshift__", "i8, 2", "i32, u8 % 9"),
    *calls("bitwise_left_shift bitwise_right_shift", "100, i32 % 9"),
    *calls("logical_and logical_or logical_xor", "s, s_column", "i8, mask"),
    *calls("maximum minimum fmax fmin", "s, s_column", "u8, i8"),
    *calls("max.other min.other clamp_min.Tensor clamp_max.Tensor", "x, i32"),
    *calls("clamp_min clamp_max", "s, 0.5"),
    *calls("clamp", "s, -1, 2", "s, None, 1", "s, 2, 1", "i32, 0.5", "x, y, p", "i8, None, y"),
    *calls("where", "mask, x, i64", "mask, f16, 0.5", "mask, 1, i8", "mask, 1, 2.5", "yes, v4, x"),
    *calls("masked_fill", "x, mask, -inf", "i32, mask[0], 2.7", "f16, mask, five"),
    *calls("tril triu", "x", "cube, 1", "mask, -1"),
]

ALIASES = [
    *calls(
        "absolute arccos arccosh arcsin arcsinh arctan arctanh fix negative special_erf "
        "special_erfc special_exp2 special_expit special_expm1 special_gammaln special_log1p "
        "special_logit special_round special_sinc adjoint",
        "p",
    ),
    *calls(
        "arctan2 divide true_divide multiply subtract greater greater_equal less less_equal "
        "not_equal special_xlogy",
        "x, p",
    ),
    *calls("divide true_divide multiply subtract greater not_equal special_xlogy", "x, 2"),
    *calls("absolute_ arctan_ fix_ negative_", "x + 1"),
    *calls("divide_ multiply_ subtract_ less_ arctan2_", "x + 1, y"),
    *calls("concat concatenate row_stack", "[x, y]"),
    *calls("swapaxes swapdims moveaxis", "cube, 0, -1"),
    *calls("swapaxes_ swapdims_", "cube + 1, 0, -1"),
    *calls("special_softmax special_log_softmax", "x, 1"),
    *calls("clip clip_", "x + 1, 0, 1"),
    "aten.special_logsumexp(x, [1])",
    "aten.special_round(x, decimals=1)",
    "aten.special_xlogy(2, p)",
    "aten.divide(x, y, rounding_mode='floor')",
    "aten.ger(v3, v4)",
    "aten.linalg_matmul(x, w45)",
]

MISCOMPILED_ELSEWHERE = [
    "tenths.int().bool()",
    "x + -seven_u8",
    "square.permute(0, 1) @ square + v3",
    "x[:2, :3] @ x + w45[:, :2].t()",
    "square @ v3[:, None] + v4[None]",
    "(five * torch.ones(1)) @ torch.ones(1, 64)",
    "torch.addmm(s[:1], x, w45, beta=0)",
    "s * 0",
    "1 / (s.sqrt() * s.sqrt())",
    "i64[:2, :2].t().flatten().repeat_interleave(2).flip(0)",
    "int_min // -1",
    "no_rows.argmin(1)",
    "torch.cat([none, torch.empty(1, 8, 0, 78)], -2)",
    "five.cumsum(0)",
    "(scores * 1e14).softmax(0)",
    "rows.softmax(1)",
    "F.scaled_dot_product_attention(q, k, v, mask)",
    "F.layer_norm(large, [4])",
    "((x[:1, :1] - x[:1, :1].mean()) / (x[:1, :1].var(unbiased=False) + 1e-5).sqrt()) * v3[:2]",
    "rows[0, :2].argmax()",
    "F.max_pool1d(F.pad(signal, [-1, 0]), 3, 1, 1)",
    "F.conv1d(F.pad(signal, [-1, 0]), w1, padding=1)",
    "[F.batch_norm(F.conv2d(i, w2), v6, v6.exp()) for i in (image, -image)]",
    "x * 1",
    "(lambda z: (z, z.t()))(torch.zeros(4, 4).scatter_add(0, clashes, x))",
]

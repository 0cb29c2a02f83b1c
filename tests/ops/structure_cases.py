"""Ops that make, move and index elements."""

from tests.ops.elementwise_cases import calls

CREATION = [
    *calls("zeros ones", "[2, 3]", "[], dtype=torch.int8"),
    *calls("full", "[2], 3", "[2], 0.1", "[0], True", "[2], 2.7, dtype=torch.int32"),
    *calls("zeros_like ones_like zero", "f16"),
    *calls("full_like fill", "i32, 2.7"),
    *calls("new_zeros new_ones", "i8, [2]", "i8, [], dtype=torch.bool"),
    *(
        f"aten.{call}.fill_(2)"
        for call in (
            "empty([2])",
            "empty_like(i8)",
            "new_empty(f16, [3])",
            "empty_strided([2, 3], [1, 2])",
            "empty_permuted([2, 3], [1, 0])",
        )
    ),
    "aten.new_full(f64, [2], 0.1)",
    "aten.fill(x, two)",
    "aten.copy(i32, v4 * 3)",
    "torch.tensor([1.5, 2]) + five",
    "aten.lift_fresh_copy(x)",
    *calls("scalar_tensor", "3", "-inf, dtype=torch.float16"),
    *calls("arange", "5", "0", "2.5", "2, 6", "9, 0, -4", "0, 1, 0.1", "0, 8, 2, dtype=torch.half"),
    "aten.arange(-1.5, 2.5, dtype=torch.int64)",
    *calls("linspace", "0, 1, 7", "2, 3, 1", "-4, 10, 8, dtype=torch.int64"),
    *calls("eye", "3", "2, 4, dtype=torch.bool"),
    *(f"(x * 50).to(torch.{dtype})" for dtype in ("bool", "int16", "half", "bfloat16", "double")),
    "i8.to(torch.uint8)",
    "aten.to.device(i32, 'cpu', torch.float32)",
    "aten.to.dtype_layout(mask, dtype=torch.int64)",
    "aten._to_copy(f16, dtype=torch.float32)",
    *calls("to.other type_as", "x, i32"),
    "(torch._assert_async(yes), torch._assert_async(two, 'two is zero'), x)[-1]",
]

SHAPES = [
    *calls("detach alias clone contiguous ravel t mT mH numpy_T", "x.t()"),
    *calls("view reshape _unsafe_view", "cube + 1, [4, -1]"),
    *calls("view_as reshape_as", "x, w45[:, :3]"),
    *calls("flatten", "image", "image, 1, -2", "five", "no_rows"),
    *calls("unflatten", "cube, -1, [2, -1]"),
    *calls("squeeze", "cube[:1, :, :1]", "cube[:1], 0", "cube, 1", "five, 0", "x[:1, :1], [-1]"),
    *calls("unsqueeze", "x, -1", "x, 1", "five, 0"),
    *calls("expand broadcast_to", "v4, [2, -1]", "x[:, :1], [1, 3, 0]"),
    "aten.expand_as(v4, cube)",
    "aten.broadcast_tensors([v4, i32[:, :1], five])",
    *calls("meshgrid", "[v3, v4]", "[v3, v4, five], indexing='xy'"),
    *calls("repeat", "x, [2, 1, 3]", "five, [2]", "x, [0, 1]"),
    *calls("tile", "cube, [2]", "v3, [2, 2]"),
    *calls("repeat_interleave", "x, 2", "cube, 3, -2"),
    *calls("permute", "image, [0, -1, 1, 2]", "five, []"),
    *calls("transpose", "cube, 0, -1", "x, 1, 1", "five, 0, -1"),
    *calls("movedim", "image, 1, -1", "image, [0, 3], [2, 0]"),
    *calls("flip", "cube, [0, -1]", "five, [0]", "no_rows, [0, 1]"),
    "aten.pixel_shuffle(image, 2)",
    "aten.pixel_unshuffle(image[:, :, :6], 3)",
    "aten.channel_shuffle(w2.transpose(0, 1), 2)",
]

SLICING = [
    *calls("slice", "cube, -1, 1", "cube, 2, -3, 99, 2", "x, 0, 2, 1", "x, 1, None, -1", "x, 0, 5"),
    *calls("select", "cube, 1, -1", "v3, 0, 1", "no_rows, 1, 2"),
    *calls("narrow", "cube, 2, -3, 2"),
    *calls(
        "slice_scatter", "s, s[:4], 0, 4, 15, 3", "s, s[:9], 0, 1, 19, 2", "s, s[:4], 0, 1, 19, 5"
    ),
    *calls("slice_scatter", "x, y[:, :2], 1, 1, 3", "x, y[:, :2], 1, 0, None, 2", "x, y"),
    *calls("select_scatter", "cube, x, 0, -1", "x, v3, 1, 0"),
    *calls("split", "signal, 4, -1", "no_rows, 2"),
    *calls("split.sizes split_with_sizes", "x, [1, 0, 3], 1"),
    *calls("chunk tensor_split", "signal, 4, 2", "no_rows, 2"),
    *calls("tensor_split", "signal, [2, -3, 20], 2"),
    *calls("unbind", "x", "cube, -2"),
    *calls("cat", "[x, i32, f16], -1", "[x]", "[no_rows, square]", "[none, none]", "[none, i8]"),
    *calls("stack", "[x, y], -1", "[five, half64]"),
    *calls("vstack hstack", "[v4, v4]", "[x, y]"),
    *calls("roll", "x, [5]", "image, [-2, 13], [2, 3]", "x, [3], [0]"),
    *calls("diff", "x", "mask", "x, 2, 0, y, p[:1]"),
    *calls("constant_pad_nd", "cube, [1, 2, 0, 1], 1.5", "i32, [-1, 2, 1, -2], 7"),
    *(
        f"F.pad(image, [2, 1, 0, 3], '{m}')"
        for m in ("constant", "reflect", "replicate", "circular")
    ),
    *calls("reflection_pad1d replication_pad1d", "signal, [3, -1]"),
    *calls("reflection_pad2d replication_pad2d", "image, [1, 1, 2, 0]"),
    *calls("reflection_pad3d replication_pad3d", "video, [1, 0, 2, 1, 0, 3]"),
]

INDEXING = [
    *calls("embedding", "x, index", "f16, picks.int(), 0", "x, picks[:0]"),
    "x[signed]",
    "image[:, signed, index]",
    "image[:, signed, :, repeats]",
    "image[..., index]",
    "aten._unsafe_index(x, [None, signed])",
    *calls("index_select", "cube, 1, repeats", "x, -1, two", "five, 0, picks[1:]"),
    *calls("gather", "x, 1, index", "i8, 0, index", "five, 0, picks[1]"),
    *calls("take", "x, signed"),
    *calls("take_along_dim", "x, index[:1], 1", "cube, index"),
    "aten.one_hot(index, 4)",
    *calls(
        "index_put",
        "x, [picks], v4",
        "x, [repeats, signed], five, True",
        "image, [None, picks, picks], v6",
        "image, [None, picks, None, picks], image[0, :2, :, 0].unsqueeze(1)",
        "x, [mask], five",
        "cube, [None, mask[:, 0]], five, True",
    ),
    *calls("index_add", "x, 1, repeats, square, alpha=2", "i64, 0, repeats, i64"),
    "aten.index_copy(x, 0, picks, y[:2])",
    *calls("index_fill", "x, 1, signed, 2", "x, 0, picks, five"),
    *calls("scatter", "x, 1, index, y", "i32, 0, index, 3", "x, 0, index[:0], y"),
    *calls("scatter", "x, 0, clashes, y, reduce='add'", "x, 0, clashes, 2, reduce='multiply'"),
    "aten.scatter_add(x, -1, clashes, y)",
    *(
        f"aten.scatter_reduce({operands}, '{reduce}', include_self={includes})"
        for reduce in ("sum", "mean", "prod", "amax", "amin")
        for operands, includes in (("x, 0, clashes, y", False), ("i64, 1, clashes, -i64", True))
    ),
    *calls("masked_scatter", "x, mask, y", "cube, mask[0], image"),
    *calls("as_strided", "x, [2, 3], [2, 1], 3", "x, [4, 1, 3], [3, 7, 1]"),
    "aten.as_strided_scatter(x, y[:2, :2], [2, 2], [1, 4], 2)",
    *calls("diagonal", "x", "cube, -1, 2, 0", "x, 9"),
    "aten.diagonal_scatter(x, v3, 1)",
    *calls("diag_embed", "x", "x, 2, 0, 2", "v3, -1"),
    *calls("diag", "x, 1", "v3"),
    *calls("unfold", "signal, 2, 3, 2", "image, 1, 2, 1"),
]

# Sizes at which an op takes another algorithm, or several threads.
LARGE = [
    "[*ties.sort(stable=True)]",
    "[*ties.sort(dim=0, descending=True, stable=True)]",
    "[*many.sort(descending=True, stable=True)]",
    "ties.half().argsort(stable=True)",
    "ties.topk(7)[0]",
    "[*distinct.topk(40, largest=False)]",
    "[*distinct.double().topk(5000)]",
    "[*distinct.topk(2, dim=0)]",
    "[*distinct.median(1)]",
    "[*distinct.kthvalue(17)]",
    "ties.nanmedian(1)[0]",
    "distinct.quantile(0.3, dim=1)",
    "torch.searchsorted(distinct.round().sort()[0], ties)",
    "torch.searchsorted(many.sort()[0], many, right=True)",
    "torch.bucketize(ties, distinct[0].round().sort()[0], right=True, out_int32=True)",
    "torch.isin(ties, ties[0, :400])",
    "torch.isin(anywhere, anywhere[0], invert=True)",
    "many.scatter_add(1, anywhere, many)",
    "many.scatter_add(0, anywhere % 6, many)",
    "distinct.scatter(1, distinct.argsort(), ties)",
    "ties.scatter_reduce(1, anywhere, distinct, 'amax')",
    "many.t().index_add(0, anywhere[0], many.t()[anywhere[1]])",
    "many.index_add(1, anywhere[0], many)",
    "many.index_copy(1, distinct[0].argsort(), anywhere)",
    *(
        f"F.embedding_bag(anywhere[:, :11], (anywhere.t() % 9).{to}(), mode='sum')"
        for to in ("float", "half", "bfloat16")
    ),
    "many.index_put((anywhere[0, :40, None] % 6, anywhere[1, :2000]), many[0, :2000], True)",
    "aten.index_put(many.view(6, 90, 10, 10), [None, anywhere[0, :99, None] % 90, None, "
    "anywhere[1, :20] % 10], many[:, :10], True)",
    "many.cumsum(1)",
    "[*ties.cummax(1)]",
    "[*distinct.cummin(0)]",
    "(distinct.double() / 1e6 + 1).cumprod(1)",
    "aten.einsum('ij,jk,k->i', [(ties[:, :4] * 0 + 2**-10).half(), "
    "(distinct[:4] * 0 + 8).half(), (distinct[0] * 0 + 8).half()])",
    "torch.einsum('ai,bi,bj,cj->ac', *[anywhere.double() % 5] * 4)",
]

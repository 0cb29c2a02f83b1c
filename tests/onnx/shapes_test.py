"""Models with symbolic sizes, against ONNX Runtime at several shapes, with few compilations."""

import ast
import re

import frit
import numpy as np
import pytest
import torch

from tests.onnx.support import check, export, floats, refusal, save

# The first has a batch of one and equal sizes, which must not be taken for facts.
MATRICES = [(1, 6), (4, 4), (3, 11), (7, 5)]
IMAGES = [(1, 2, 8, 8), (2, 2, 9, 6), (3, 2, 5, 13), (1, 2, 12, 7)]


def graph(folder, inputs, nodes, opset=19, outputs="float y", **weights):
    """In `nodes`, #2 or #[0.5, 1.0] is an initializer, of i64 or f32."""

    def initializer(match):
        array = np.array(ast.literal_eval(match[1]))
        name = f"c{len(weights)}"
        weights[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    nodes = re.sub(r"#(\[[^]]*]|[-\d.]+)", initializer, nodes)
    # An empty list of sizes leaves an output's rank open.
    outputs = re.sub(r"(\w+) (\w+)", r"\1[] \2", outputs)
    return save(folder, f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset, weights)


def compilations(path, shapes):
    return check(path, *({"x": floats(*shape)} for shape in shapes)).compilations


SIZES = "s = Shape(x) rows = Gather(s, #[0]) n = Gather(s, #[1]) real = Cast<to=1>(n)"
AS_LENGTH = " length = Cast<to=7>(f) y = ConstantOfShape<value=float[1]{2}>(length)"
LAST = 2**63 - 1


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Concat<axis=0>(n, #[-1]) y = Reshape(x, t)",
        "t = ReduceProd(s) y = Reshape(x, t)",
        "k = Size(x) t = Unsqueeze(k, #[0]) y = Reshape(x, t)",
        "y = Reshape(x, #[0, 1, -1])",
        "t = Slice(s, #[-1], #[-3], #[0], #[-1]) y = Reshape(x, t)",
        "a, b = Split<num_outputs=2>(s) t = Concat<axis=0>(b, a) y = Reshape(x, t)",
        "narrow = Cast<to=6>(s) t = Cast<to=7>(narrow) z = Neg(x) y = Reshape(z, t)",
        "i = Reshape(#[1], #[1, 1]) t = ScatterND(s, i, #[-1]) y = Reshape(x, t)",
        """t = Concat<axis=0>(n, #[-1], n) k = Shape(t) ones = ConstantOfShape<value=int64[1]{1}>(k)
           kept = Mul(ones, #-1) is_kept = Equal(t, kept) u = Where(is_kept, ones, t)
           y = Expand(x, u)""",
        "t = Concat<axis=0>(n, #[2]) y = Tile(x, t)",
        "a = Sub(n, #[2]) b = Max(a, rows) c = Min(b, #[6]) f = Add(c, rows)" + AS_LENGTH,
        "a = Neg(n) b = Div(a, #[3]) f = Abs(b)" + AS_LENGTH,
        "a = Neg(n) b = Mod(a, #[4]) f = Add(b, n)" + AS_LENGTH,
        "a = Mod<fmod=1>(n, #[4]) f = Add(a, rows)" + AS_LENGTH,
        "a = Mul(real, #2.5) f = Floor(a)" + AS_LENGTH,
        "a = Mul(real, #0.7) f = Ceil(a)" + AS_LENGTH,
        "a = Div(real, #3.0) b = Add(a, #1.0) f = Floor(b)" + AS_LENGTH,
        "a = Cast<to=1>(rows) b = Div(real, a) f = Ceil(b)" + AS_LENGTH,
        "a = Sqrt(real) y = Div(x, a)",
        "a = Cast<to=1>(s) b = ReduceL2(a) y = Mul(x, b)",
        "k = Squeeze(n) a = Range(#0, k, #1) b = Cast<to=1>(a) y = Add(x, b)",
        "k = Squeeze(n) a = Range(k, #-1, #-2) y = Cast<to=1>(a)",
        "k = Squeeze(real) y = Range(#1.0, k, #2.0)",
        "a = ConstantOfShape<value=int64[1]{1}>(n) b = NonZero(a) y = Cast<to=1>(b)",
        "k = Sub(n, #1) y = Gather<axis=1>(x, k)",
        "a = Slice(table, #[0], n) y = Add(x, a)",
        f"y = Slice(x, #[2], #[{LAST}], #[1], #[2])",
        "y = Slice(x, #[0], #[5], #[1])",
        "y = Slice(x, #[-5], #[2147483647], #[1])",
        f"y = Slice(x, #[-1], #[{-LAST}], #[1], #[-1])",
        "k = Div(n, #2) y = Slice(x, k, n, #[1])",
        "a, y = Split<axis=1, num_outputs=2>(x)",
        "k = Sub(n, #3) t = Concat<axis=0>(k, #[3]) y, b = Split<axis=1>(x, t)",
        "a = Neg(n) k = Mod(a, #3) t = Concat<axis=0>(#[0, 1, 0], k) y = Pad(x, t)",
        'a = Mod(n, #3) t = Concat<axis=0>(#[0, 2, 0], a) y = Pad<mode="reflect">(x, t)',
        "k = Div(n, #2) y, i = TopK(x, k)",
        "y = Trilu<upper=0>(x)",
        "y = EyeLike(x)",
        "y = CumSum<exclusive=1, reverse=1>(x, #1)",
        """zeros = ConstantOfShape(rows)
           last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                          scan_output_axes=[1], body = b (float[r] sum, float[r] column)
               => (float[r] next, float[r] out) { next = Add(sum, column) out = Neg(next) }
           >(zeros, x)""",
    ],
)
def test_arithmetic_on_sizes_needs_one_compilation(tmp_path, nodes):
    path = graph(tmp_path, "float[rows,n] x", f"{SIZES} {nodes}", table=floats(16))
    assert compilations(path, MATRICES) == 1


@pytest.mark.parametrize(
    "nodes, count",
    [
        (
            """c = Less(n, #[6]) y = If(c) <then_branch = t () => (float[] a) { a = Transpose(x) },
                                          else_branch = e () => (float[] b) { b = Neg(x) }>""",
            2,
        ),
        ("y = Slice(table, #[0], n)", 2),
        ("a = Sqrt(real) f = Floor(a)" + AS_LENGTH, 4),
    ],
)
def test_a_size_that_decides_more_gets_a_guard(tmp_path, nodes, count):
    path = graph(tmp_path, "float[rows,n] x", f"{SIZES} {nodes}", table=floats(8))
    assert compilations(path, MATRICES) == count


@pytest.mark.parametrize("scale", [0.1, 0.7, 1.1, 1 / 3, 0.29, 0.53, 0.59])
@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_a_size_is_scaled_as_f32_does_it(tmp_path, op, scale):
    """Where the exact result is whole, a rounding error can change its floor or its ceiling."""
    nodes = f"""a = {op}(real, #{scale}) low = Floor(a) high = Ceil(a)
        f = Concat<axis=0>(low, high) {AS_LENGTH}"""
    path = graph(tmp_path, "float[rows,n] x", f"{SIZES} {nodes}")
    compilations(path, [(1, n) for n in (13, 21, 29, 30, 53, 59, 77, 100)])


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(x, w)',
        'y = Conv<auto_pad="SAME_LOWER", strides=[2, 4]>(x, w)',
        'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)',
        'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3, 2], strides=[2, 2]>(x)',
        'a, i = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3, 3], strides=[2, 2]>(x)'
        " y = Cast<to=1>(i)",
        "y = MaxPool<ceil_mode=1, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1]>(x)",
        'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3, 3], strides=[2, 2]>(x)',
        'y = AveragePool<auto_pad="SAME_LOWER", count_include_pad=1, kernel_shape=[4, 3],'
        " strides=[2, 2]>(x)",
        "y = AveragePool<ceil_mode=1, count_include_pad=1, kernel_shape=[3, 3], strides=[2, 3],"
        " pads=[1, 1, 1, 1]>(x)",
        "a = GlobalAveragePool(x) y = Flatten(a)",
        "y = Resize(x, , #[1.0, 1.0, 2.0, 3.0])",
        "y = Resize(x, , #[1.0, 1.0, 0.7, 1.5])",
        'y = Resize<mode="linear">(x, , #[1.0, 1.0, 2.0, 0.5])',
        'y = Resize<mode="cubic", exclude_outside=1, axes=[2, 3]>(x, , , #[8, 5])',
        'y = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, , , #[3, 4])',
        """a = Shape<end=2>(x) b = Shape<start=2>(x) c = Add(b, #[3, 4]) t = Concat<axis=0>(a, c)
           y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , t)""",
        """a = Shape(x) t = Gather(a, #[0, 1, 3, 2]) y = Resize<nearest_mode="floor",
           coordinate_transformation_mode="asymmetric">(x, , , t)""",
    ],
)
def test_images_of_any_size_need_one_compilation(tmp_path, nodes):
    path = graph(tmp_path, "float[batch,2,height,width] x", nodes, w=floats(2, 2, 3, 4))
    assert compilations(path, IMAGES) == 1


def test_resizing_may_leave_an_axis_empty(tmp_path):
    path = graph(tmp_path, "float[1,1,h,w] x", "y = Resize(x, , #[1.0, 1.0, 0.5, 0.5])")
    check(path, {"x": floats(1, 1, 1, 8)}, {"x": floats(1, 1, 5, 8)})


def test_a_plain_size_of_a_symbolic_shape_is_a_number(tmp_path):
    nodes = f"{SIZES} a = Sqrt(real) y = Div(x, a)"
    text = frit.ir(graph(tmp_path, "float[rows,16] x", nodes))
    assert "f32[rows,16]" in text and "size_value" not in text and "sqrt" not in text


JOINED = "y = Concat<axis=0>(a, b)"


def pairs(*lengths):
    return [{"a": floats(a), "b": floats(b)} for a, b in lengths]


def test_sizes_of_one_name_are_one_symbol_until_they_differ(tmp_path):
    path = graph(tmp_path, "float[n] a, float[n] b", JOINED)
    assert "f32[2*n]" in frit.ir(path)
    assert check(path, *pairs((2, 2), (5, 5), (3, 4), (6, 1))).compilations == 2


@pytest.mark.parametrize("name", ["?", '"?"', '"None"'])
def test_sizes_with_no_name_are_apart(tmp_path, name):
    path = graph(tmp_path, f"float[{name}] a, float[{name}] b", JOINED)
    assert "f32[a_0 + b_0]" in frit.ir(path)
    assert check(path, *pairs((2, 2), (3, 4))).compilations == 1


@pytest.mark.parametrize(
    "a, b, joined",
    [
        ("past + 1", "past", "2*past + 1"),
        ("4*h", "h//2 + 1", "4*h + h/2 + 1"),
        ("past + seq", "text-length", "past_seq + text_length"),
    ],
)
def test_a_size_may_be_named_by_an_expression(tmp_path, a, b, joined):
    path = graph(tmp_path, f'float["{a}"] a, float["{b}"] b', JOINED)
    assert f"f32[{joined}]" in frit.ir(path)
    check(path, *pairs((4, 3), (8, 2), (12, 2), (5, 9), (1, 0)))


@pytest.mark.parametrize(
    "inputs, nodes, shapes",
    [
        ("float[n,c,h,w] x", "y = Conv(x, filter)", [(1, 3, 5, 5), (2, 3, 70, 9)]),
        ("float[n] x", "y = Add(x, table)", [(300,)]),
        ("float[n] x", "s = Shape(x) a = Slice(short, #[0], s) y = Add(x, a)", [(1,), (9,), (20,)]),
        ("float[n] x", "y = Reshape(x, #[-1, 7])", [(7,), (70,)]),
        (
            "float[n,3,h,w] x",
            "a = Conv<strides=[16, 16]>(x, filter) b = Reshape(a, #[0, 2, -1]) y = Add(b, patches)",
            [(1, 3, 224, 224), (2, 3, 224, 224)],
        ),
    ],
)
def test_a_file_is_saved_with_no_example(tmp_path, inputs, nodes, shapes):
    weights = {"filter": (2, 3, 2, 2), "table": (300,), "short": (20,), "patches": (196,)}
    path = graph(tmp_path, inputs, nodes, **{name: floats(*s) for name, s in weights.items()})
    frit.compile(path).save(tmp_path / "model.fritx")
    check(path, *({"x": floats(*s)} for s in shapes), model=frit.load(tmp_path / "model.fritx"))


def test_a_model_that_fits_no_guess_says_so(tmp_path):
    path = graph(tmp_path, "float[n] x", "a = Concat<axis=0>(x, x) y = Add(a, odd)", odd=floats(7))
    with pytest.raises(frit.Error, match=r"(?s)do not broadcast.*sizes were guessed"):
        frit.compile(path).save(tmp_path / "model.fritx")
    assert "guessed" not in refusal(path, x=floats(3))


class Medley(torch.nn.Module):
    """What PyTorch's users write with sizes."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(2, 4, 3, 2, 1), torch.nn.GroupNorm(2, 4)
        self.linear, self.positions = torch.nn.Linear(4, 12), torch.nn.Embedding(64, 4)

    def forward(self, x):
        nn = torch.nn.functional
        small = self.norm(self.conv(x))
        batch, channels, height, width = small.shape
        tokens = small.flatten(2).transpose(1, 2) + self.positions(torch.arange(height * width))
        q, k, v = self.linear(tokens).view(batch, -1, 3, 2, 2).permute(2, 0, 3, 1, 4)
        tokens = nn.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(2, 3)
        small = tokens.reshape(batch, channels, height, width) / width**0.5
        large = nn.interpolate(small, x.shape[2:], mode="bilinear") + x[:, :1].expand(-1, 4, -1, -1)
        padded = nn.pad(large, (0, (4 - x.shape[3] % 4) % 4))
        return nn.interpolate(padded, scale_factor=2.0)[:, :, 1:-1], small.mean((2, 3))


@pytest.mark.parametrize("opset", [14, 20])
def test_pytorchs_export_needs_one_compilation(tmp_path, opset):
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": opset}
    path = export(Medley(), (torch.randn(2, 2, 6, 10),), tmp_path / "net.onnx", **options)
    assert compilations(path, IMAGES) == 1

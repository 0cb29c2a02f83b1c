"""For each op of ONNX, a function that draws a valid node of it, at any opset."""

import dataclasses
import math

import numpy as np
import onnx

GENERATORS = {}


@dataclasses.dataclass
class Call:
    """`inputs` are given at run time. Each of `named` is an attribute or an initializer, whichever
    the op's version has under that name, and is left out if it has neither or if it is None."""

    inputs: tuple
    named: dict
    outputs: int = 1
    # In ONNX's text form, in place of one node. They read x0, x1, ... and make y0, y1, ...
    nodes: str = ""


def call(*inputs, outputs=1, nodes="", **named):
    return Call(inputs, named, outputs, nodes)


def generates(ops):
    def register(generator):
        GENERATORS.update(dict.fromkeys(ops.split(), generator))
        return generator

    return register


class Dice:
    def __init__(self, op, opset, seed):
        self.op, self.opset = op, opset
        self.random = np.random.default_rng([seed, opset, *op.encode()])

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def real(self, low, high):
        return float(self.random.uniform(low, high))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(value, value, None)

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def since(self, opset, value, otherwise=None):
        return value if self.opset >= opset else otherwise

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 4)

    def broadcast_to(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def floats(self, shape, low=-3, high=3):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, shape, low, high, dtype=np.int64):
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def ties(self, shape):
        return self.integers(shape, -2, 2, np.float32)

    def indices(self, shape, size):
        return self.integers(shape, self.since(11, -size, 0), size - 1)

    def signed(self, axis, rank):
        return self.pick(axis, self.since(11, axis - rank, axis))

    def axis(self, rank):
        return self.signed(self.int(0, rank - 1), rank)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.int(1, rank)]
        return [self.signed(int(axis), rank) for axis in chosen]


# ---- Elementwise ----


@generates("Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Identity Neg Reciprocal Relu Sigmoid Sign")
@generates("Shape Sin Sinh Size Softplus Softsign Tan Tanh")
def unary(d):
    return call(d.floats(d.shape(0)))


@generates("Acos Acosh Asin Atanh Log Sqrt")
def unary_on_a_domain(d):
    return call(d.floats(d.shape(), *((1, 5) if d.op == "Acosh" else (0.05, 0.95))))


@generates("Round")
def halves(d):
    return call(d.integers(d.shape(), -12, 12, np.float32) / 4)


@generates("IsInf IsNaN")
def special_values(d):
    x = d.random.choice(np.float32([np.nan, np.inf, -np.inf, 1]), d.shape())
    return call(x, detect_negative=d.flag(), detect_positive=d.flag())


@generates("Celu Elu HardSigmoid LeakyRelu Selu Shrink ThresholdedRelu")
def activation(d):
    names = ("alpha", "beta", "gamma", "bias", "lambd")
    return call(d.floats(d.shape(2)), **{name: d.maybe(d.real(0.1, 2)) for name in names})


@generates("Clip")
def clip(d):
    low, high = d.maybe(d.real(-2, 0)), d.maybe(d.real(d.since(11, -1, 0), 2))
    return call(d.floats(d.shape(2)), min=low, max=high)


@generates("Cast")
def cast(d):
    types = onnx.TensorProto
    to = d.pick(types.BOOL, types.INT8, types.INT32, types.INT64, types.FLOAT16, types.DOUBLE)
    return call(d.pick(d.floats(d.shape()), d.integers(d.shape(), -300, 300)), to=to)


@generates("Dropout")
def dropout(d):
    # Before opset 12, the mask of an inference is unspecified.
    outputs = d.since(12, d.int(1, 2), 1)
    return call(
        d.floats(d.shape()), ratio=d.maybe(d.real(0, 0.9)), seed=d.maybe(1), outputs=outputs
    )


@generates("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Sub")
def binary(d):
    shape = d.shape()
    dtype = d.pick(np.float32, np.int32, np.int64)
    if d.op == "Equal" and d.opset < 11:
        dtype = np.int32
    elif d.op in ("Greater", "Less") and d.opset < 9:
        dtype = np.float32
    y = d.random.choice([-3, -2, 1, 2], d.broadcast_to(shape)).astype(dtype)
    return call(d.integers(shape, -5, 5, dtype), y, fmod=1 if dtype == np.float32 else d.flag())


@generates("Pow")
def power(d):
    shape = d.shape()
    exponent = d.integers(d.broadcast_to(shape), 0, 3, d.since(12, np.int32, np.float32))
    return call(d.floats(shape, 0.1), d.pick(exponent, d.floats(exponent.shape)))


@generates("PRelu")
def prelu(d):
    shape = d.shape()
    return call(d.floats(shape), slope=d.floats(d.broadcast_to(shape)))


@generates("And Not Or Xor")
def logical(d):
    shape = d.shape()
    shapes = [shape] if d.op == "Not" else [d.broadcast_to(shape), shape]
    return call(*(d.integers(shape, 0, 1, bool) for shape in shapes))


@generates("BitShift")
def shift(d):
    shape = d.shape()
    x, y = d.integers(shape, 0, 255, np.uint8), d.integers(d.broadcast_to(shape), 0, 7, np.uint8)
    return call(x, y, direction=d.pick("LEFT", "RIGHT"))


@generates("Max Mean Min Sum")
def variadic(d):
    shape = d.shape()
    return call(*(d.floats(d.since(8, d.broadcast_to(shape), shape)) for _ in range(d.int(1, 3))))


@generates("Where")
def where(d):
    shape = d.shape()
    condition = d.integers(d.broadcast_to(shape), 0, 1, bool)
    return call(condition, d.floats(d.broadcast_to(shape)), d.floats(shape))


@generates("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def random(d):
    """With no spread, so that any generator gives the same."""
    number = d.real(-2, 2)
    like = [d.floats(d.shape())] if d.op.endswith("Like") else []
    options = {"shape": d.shape(), "dtype": d.pick(None, 1, 11), "seed": d.maybe(1.0)}
    return call(*like, mean=number, scale=1e-20, low=number, high=number, **options)


# ---- Reductions and norms ----


@generates("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
@generates("ReduceProd ReduceSum ReduceSumSquare")
def reduction(d):
    x = d.floats(d.shape(), 0.1 if d.op == "ReduceLogSum" else -2, 2)
    return call(x, axes=d.maybe(d.axes(x.ndim)), keepdims=d.flag())


@generates("ArgMax ArgMin")
def position_of_extreme(d):
    x = d.ties(d.shape())
    return call(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag())


@generates("Hardmax LogSoftmax Softmax")
def softmax(d):
    x = d.ties(d.shape(3))
    return call(x, axis=d.maybe(d.axis(x.ndim)))


@generates("CumSum")
def running_sum(d):
    x = d.floats(d.shape())
    return call(x, axis=d.axis(x.ndim), exclusive=d.flag(), reverse=d.flag())


@generates("TopK")
def top(d):
    x = d.ties(d.shape())
    axis = d.maybe(d.axis(x.ndim))
    k = d.int(1, x.shape[-1 if axis is None else axis])
    return call(x, k=k, K=[k], axis=axis, largest=d.flag(), sorted=d.maybe(1), outputs=2)


@generates("BatchNormalization")
def batch_norm(d):
    x = d.floats(d.shape(2))
    spatial = d.since(9, None, d.pick(None, 0, 1))
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    statistics = [d.floats(shape), d.floats(shape), d.floats(shape), d.floats(shape, 0.1)]
    numbers = {"epsilon": d.maybe(d.real(0, 1)), "momentum": d.maybe(d.real(0, 1))}
    return call(x, *statistics, spatial=spatial, **numbers)


@generates("InstanceNormalization")
def instance_norm(d):
    x = d.floats([*d.shape(2, 3), 5])
    return call(x, scale=d.floats(x.shape[1]), B=d.floats(x.shape[1]), epsilon=d.maybe(0.3))


@generates("MeanVarianceNormalization")
def mean_variance_norm(d):
    return call(d.floats(d.ints(4, 3, 4)), axes=d.pick(None, [0, 1, 2, 3], [2, 3], [1, 2, 3]))


@generates("LpNormalization")
def lp_norm(d):
    x = d.ties(d.shape())
    return call(x, axis=d.maybe(d.axis(x.ndim)), p=d.pick(None, 1, 2))


@generates("LRN")
def local_response_norm(d):
    numbers = {name: d.maybe(d.real(0.3, 2)) for name in ("alpha", "beta", "bias")}
    return call(d.floats(d.shape(4)), size=d.pick(1, 3, 5), **numbers)


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    batch, classes, rest = d.int(2, 4), d.int(2, 4), d.shape(0, 2)
    labels = d.integers([batch, *rest], 0, classes - 1)
    labels.flat[0] = 0
    weight = d.maybe(d.floats(classes, 0.1))
    options = {"ignore_index": d.maybe(1), "reduction": d.pick(None, "none", "sum", "mean")}
    outputs = d.int(1, 2) if d.op.startswith("Softmax") else 1
    x = d.floats([batch, classes, *rest])
    return call(x, labels, weight=weight, weights=weight, outputs=outputs, **options)


# ---- Products and windows ----


def factor_shapes(d):
    batch, (m, k, n) = d.shape(0, 2), d.ints(3, 1, 5)
    return d.pick([*batch, m, k], [k]), d.pick([*d.broadcast_to(batch), k, n], [k])


@generates("MatMul")
def matmul(d):
    return call(*map(d.floats, factor_shapes(d)))


@generates("Gemm")
def gemm(d):
    (m, k, n), turn_a, turn_b = d.ints(3, 1, 5), d.flag(), d.flag()
    a, b = d.floats([k, m] if turn_a else [m, k]), d.floats([n, k] if turn_b else [k, n])
    c = d.floats(d.broadcast_to([m, n]))
    numbers = {name: d.maybe(d.real(-2, 2)) for name in ("alpha", "beta")}
    return call(a, b, C=d.since(11, d.maybe(c), c), transA=turn_a, transB=turn_b, **numbers)


@generates("Einsum")
def einsum(d):
    equation = d.pick("ij,jk", "ii->i", "...ij, ...jk -> ...ki", "i,j", "ijk->", "jA,Ai", "ba")
    sizes = {letter: d.int(2, 4) for letter in ".Aabijk"}
    terms = equation.replace("...", ".").replace(" ", "").split("->")[0].split(",")
    return call(*(d.floats([sizes[c] for c in term]) for term in terms), equation=equation)


def window(d, dilates=True):
    rank = d.pick(1, 2, 2, 3)
    kernel = d.ints(rank, 1, 3)
    auto_pad = d.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = "SAME" in (auto_pad or "")
    pads = [d.int(0, size - 1) for size in kernel * 2] if auto_pad in (None, "NOTSET") else None
    return d.ints(rank, 5, 8), {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "pads": d.maybe(pads),
        # ONNX Runtime pads by a negative amount where a stride skips elements, and cannot dilate.
        "strides": d.maybe([d.int(1, size if is_same else 3) for size in kernel]),
        "dilations": d.maybe(d.ints(rank, 1, 2)) if dilates and not is_same else None,
    }


def convolution_shapes(d):
    image, options = window(d)
    group, inputs, outputs = d.ints(3, 1, 2)
    shapes = [2, group * inputs, *image], [group * outputs, inputs, *options["kernel_shape"]]
    return *shapes, {**options, "group": group, "kernel_shape": d.maybe(options["kernel_shape"])}


@generates("Conv")
def convolution(d):
    x, w, options = convolution_shapes(d)
    return call(d.floats(x), W=d.floats(w), B=d.maybe(d.floats(w[0])), **options)


@generates("ConvTranspose")
def transposed_convolution(d):
    x, w, options = convolution_shapes(d)
    bias = d.maybe(d.floats(x[1]))
    x[1], ones = w[0], [1] * len(w[2:])
    strides, dilations = options["strides"] or ones, options["dilations"] or ones
    options["output_padding"] = d.maybe([d.int(0, stride - 1) for stride in strides])
    if options["auto_pad"] != "VALID" and d.int(0, 2) == 0:
        axes = zip(x[2:], w[2:], strides, dilations, strict=True)
        options["output_shape"] = [(n - 1) * s + (k - 1) * g + d.int(-2, 1) for n, k, s, g in axes]
        options["pads"] = None
    return call(d.floats(x), W=d.floats(w), B=bias, **options)


@generates("AveragePool LpPool MaxPool")
def pool(d):
    image, options = window(d)
    flags = {name: d.flag() for name in ("count_include_pad", "storage_order")}
    # With auto_pad, the specification and ONNX Runtime round differently.
    flags["ceil_mode"] = d.flag() if options["auto_pad"] in (None, "NOTSET") else None
    outputs = d.since(8, d.int(1, 2), 1) if d.op == "MaxPool" else 1
    x = d.ties([2, d.int(1, 3), *image])
    return call(x, p=d.pick(None, 1, 3), outputs=outputs, **options, **flags)


@generates("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return call(d.floats(d.shape(3, 5)), p=d.pick(None, 1, 3))


@generates("MaxUnpool")
def unpool(d):
    x = d.floats([2, 2, *d.ints(d.int(1, 3), 2, 3)])
    kernel, strides = d.ints(x.ndim - 2, 2, 3), d.ints(x.ndim - 2, 2, 3)
    pads = d.ints(x.ndim - 2, 0, 1) + [0] * (x.ndim - 2)
    axes = zip(x.shape[2:], strides, kernel, pads, strict=False)
    shape = [2, 2, *((n - 1) * s + k - p for n, s, k, p in axes)]
    larger = d.maybe([2, 2, *(size + d.int(0, 2) for size in shape[2:])])
    indices = d.random.permutation(math.prod(larger or shape))[: x.size].reshape(x.shape)
    return call(x, indices, output_shape=larger, kernel_shape=kernel, strides=strides, pads=pads)


@generates("Resize Upsample")
def resize(d):
    shrinks = d.op == "Resize"
    x = d.floats([1, 2, *d.ints(2, 7 if shrinks else 1, 14)])
    choices = [1, 1.1, 4 / 3, 1.5, 5 / 3, 2, 2.4, 3] + [1 / 3, 1 / 7, 0.35, 0.5, 0.6] * shrinks
    scales = [1.0, 1.0, float(d.pick(*choices)), float(d.pick(*choices))]
    if d.opset < 11 or not shrinks:
        return call(x, scales=scales, mode=d.pick(None, "nearest", "linear"))
    mode = d.pick(None, "nearest", "linear", "cubic")
    transform = d.pick(
        *(None, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        *("tf_crop_and_resize", d.since(13, None, "tf_half_pixel_for_nn")),
        d.since(19, "half_pixel_symmetric"),
    )
    roi = d.since(13, None, np.float32([]))
    sizes = d.pick(None, [1, 2, *d.ints(2, 1, 13)])
    if transform == "tf_crop_and_resize":
        roi = np.float32([0, 0, d.real(-0.2, 0.4), 0.1, 1, 1, d.real(0.6, 1.2), 1])
        # ONNX Runtime does not crop an axis that keeps its size.
        sizes = [1, 2, *(size + d.pick(-5, -2, 3) for size in x.shape[2:])]
    return call(
        x,
        roi=roi,
        scales=d.since(13, None, np.float32([])) if sizes else scales,
        sizes=sizes,
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=d.pick(None, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        extrapolation_value=d.maybe(7.0),
    )


@generates("GRU LSTM RNN")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    direction = d.pick(None, "forward", "reverse", "bidirectional")
    ways, (steps, batch, size, hidden) = 1 + (direction == "bidirectional"), d.ints(4, 1, 3)

    def small(*shape):
        return d.floats([ways, *shape], -1, 1)

    return call(
        d.floats([steps, batch, size]),
        W=small(gates * hidden, size),
        R=small(gates * hidden, hidden),
        B=d.maybe(small(2 * gates * hidden)),
        sequence_lens=d.maybe(d.integers(batch, 0, steps, np.int32)),
        initial_h=d.maybe(small(batch, hidden)),
        initial_c=d.maybe(small(batch, hidden)),
        P=d.maybe(small(3 * hidden)),
        hidden_size=hidden,
        direction=direction,
        activations=d.maybe([d.pick("Relu", "Tanh", "Sigmoid") for _ in range(ways * functions)]),
        clip=d.maybe(d.real(0.5, 2)),
        linear_before_reset=d.flag(),
        input_forget=d.flag(),
        outputs=3 if d.op == "LSTM" else 2,
    )


# ---- Quantisation ----


def byte_tensor(d, shape, low=0, high=255):
    return d.integers(shape, low, high, np.uint8)


@generates("DequantizeLinear QuantizeLinear")
def quantise(d):
    scale, dtype = np.float32(d.pick(0.1, 0.3, 0.5, 1 / 3)), d.pick(np.uint8, np.int8)
    zero = d.maybe(d.integers([], 0, 100, dtype))
    if d.op == "DequantizeLinear":
        return call(d.integers(d.shape(), -128, 127, dtype), x_scale=scale, x_zero_point=zero)
    # Half of these are ties, or nearly.
    return call(
        d.integers([40], -400, 400, np.float32) * scale / 2, y_scale=scale, y_zero_point=zero
    )


@generates("DynamicQuantizeLinear")
def quantise_by_range(d):
    return call(d.floats(d.shape(), d.pick(-3, 0)) * d.pick(1, 1, -1, 0), outputs=3)


@generates("ConvInteger MatMulInteger")
def integer_product(d):
    x, w, options = convolution_shapes(d) if "Conv" in d.op else (*factor_shapes(d), {})
    zeros = {f"{name}_zero_point": d.maybe(byte_tensor(d, [])) for name in "abxw"}
    return call(byte_tensor(d, x), byte_tensor(d, w), **zeros, **options)


@generates("QLinearConv QLinearMatMul")
def quantised_product(d):
    x, w, options = convolution_shapes(d) if "Conv" in d.op else (*factor_shapes(d), {})
    for name in "abxwy":
        options[f"{name}_scale"] = np.float32(d.pick(0.1, 0.2, 0.3, 0.5))
        options[f"{name}_zero_point"] = byte_tensor(d, [], 95, 105)
    weight, bias = byte_tensor(d, w, 90, 110), d.maybe(d.integers(w[0], -99, 99, np.int32))
    return call(byte_tensor(d, x, 90, 110), b=weight, w=weight, B=bias, **options)


# ---- Making and moving elements ----


@generates("Constant")
def constant(d):
    values = {"value": d.floats(d.shape(0))}
    if d.opset >= 12:
        values |= {"value_float": 0.1, "value_floats": [0.1, 2.0], "value_int": 3}
        values |= {"value_ints": [2**40, -1]}
    name = d.pick(*values)
    return call(**{name: values[name]})


@generates("ConstantOfShape")
def filled(d):
    return call(input=d.shape(), value=d.pick(None, d.floats([1]), d.integers([1], -9, 9)))


@generates("EyeLike")
def eye(d):
    return call(d.floats(d.shape(2, 2)), k=d.maybe(d.int(-3, 3)), dtype=d.pick(None, 7, 11))


@generates("Range")
def steps(d):
    start, step, count = d.int(-9, 9), d.pick(-3, -1, 1, 2, 7), d.int(-1, 12)
    numbers = np.array([start, start + step * count, step])
    numbers = d.pick(numbers, np.float32(numbers / 10), np.float32(numbers / 3))
    return call(**dict(zip(("start", "limit", "delta"), numbers, strict=True)))


@generates("NonZero")
def nonzero(d):
    return call(X=d.ties(d.shape()))


@generates("OneHot")
def one_hot(d):
    indices = d.integers(d.shape(1, 3), -6, 6)
    axis = d.maybe(d.axis(indices.ndim + 1))
    return call(indices, depth=np.int64(d.int(1, 5)), values=d.floats(2), axis=axis)


@generates("Concat")
def concat(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    pieces = [np.repeat(d.floats(shape), d.int(0, 2), axis) for _ in range(d.int(0, 2))]
    return call(d.floats(shape), *pieces, axis=axis)


@generates("Split")
def split(d):
    shape, count = d.shape(), d.int(1, 3)
    axis, sizes = d.maybe(d.axis(len(shape))), d.maybe(d.ints(count, 1, 3))
    shape[axis or 0] = sum(sizes) if sizes else 2 * count
    named = {"axis": axis, "split": sizes, "num_outputs": None if sizes else count}
    return call(d.floats(shape), outputs=count, **named)


@generates("DepthToSpace SpaceToDepth")
def blocks(d):
    block, (n, c, h, w) = d.int(1, 3), d.ints(4, 1, 3)
    shape = [n, c * block**2, h, w] if d.op == "DepthToSpace" else [n, c, h * block, w * block]
    return call(d.floats(shape), blocksize=block, mode=d.pick(None, "DCR", "CRD"))


@generates("Expand")
def expand(d):
    shape = d.shape()
    return call(d.floats(d.broadcast_to(shape)), shape=np.int64(d.broadcast_to(shape)))


@generates("Flatten")
def flatten(d):
    x = d.floats(d.shape())
    return call(x, axis=d.pick(None, x.ndim, d.axis(x.ndim), d.axis(x.ndim)))


@generates("Reshape")
def reshape(d):
    x = d.floats(d.shape(2))
    return call(x, shape=d.pick([0, -1], [-1], [-1, 0, 1], list(x.shape[::-1])))


@generates("Squeeze Unsqueeze")
def squeeze(d):
    rank = d.int(1, 4)
    axes = d.axes(rank)
    x = d.floats(d.ints(rank - len(axes), 1, 3))
    if d.op == "Unsqueeze":
        return call(x, axes=axes)
    return call(np.expand_dims(x, axes), axes=d.maybe(axes))


@generates("Tile")
def tile(d):
    x = d.floats(d.shape())
    return call(x, repeats=d.ints(x.ndim, 1, 3))


@generates("Transpose")
def transpose(d):
    x = d.floats(d.shape())
    return call(x, perm=d.maybe(d.random.permutation(x.ndim).tolist()))


@generates("Pad")
def pad(d):
    x, value = d.floats(d.ints(d.int(1, 3), 5, 6)), d.maybe(d.real(-2, 2))
    mode = d.pick(None, "constant", "reflect", "edge", d.since(19, "wrap"))
    return call(x, pads=d.ints(2 * x.ndim, -1, 3), mode=mode, value=value, constant_value=value)


@generates("Slice")
def slice_(d):
    x = d.floats(d.ints(d.int(1, 3), 3, 6))
    axes = d.axes(x.ndim)
    steps = d.since(10, d.maybe([d.pick(-2, -1, 1, 3) for _ in axes]))
    starts = [d.pick(0, 1, -1, -2, -9, 9) for _ in axes]
    ends = [d.pick(-1, 0, 3, 9, -9, 2**40, -(2**63)) for _ in axes]
    return call(x, starts=starts, ends=ends, axes=d.maybe(axes), steps=steps)


@generates("ReverseSequence")
def reverse_sequence(d):
    x, batch = d.floats(d.shape(2)), d.int(0, 1)
    lengths = d.integers(x.shape[batch], 1, x.shape[1 - batch])
    return call(x, lengths, batch_axis=batch, time_axis=1 - batch)


@generates("Gather")
def gather(d):
    x = d.floats(d.shape())
    axis = d.maybe(d.axis(x.ndim))
    return call(x, d.indices(d.shape(0, 2), x.shape[axis or 0]), axis=axis)


@generates("GatherElements Scatter ScatterElements")
def by_elements(d):
    x = d.floats(d.shape())
    axis = d.maybe(d.axis(x.ndim))
    # Distinct along the axis, and fewer along each.
    indices = d.floats(x.shape).argsort(axis or 0)[tuple(slice(d.int(1, n)) for n in x.shape)]
    indices = indices - d.pick(0, d.since(11, x.shape[axis or 0], 0))
    updates = [] if d.op == "GatherElements" else [d.floats(indices.shape)]
    return call(x, indices, *updates, axis=axis, reduction=d.pick(None, "add", "mul"))


@generates("GatherND")
def gather_tuples(d):
    x, batch = d.floats(d.shape(2)), d.since(12, d.int(0, 1), 0)
    shape = [*x.shape[:batch], *d.shape(0, 2)]
    columns = [d.indices(shape, size) for size in x.shape[batch : d.int(batch + 1, x.ndim)]]
    return call(x, np.stack(columns, -1), batch_dims=batch)


@generates("ScatterND")
def scatter_tuples(d):
    x = d.floats(d.shape())
    depth = d.int(1, x.ndim)
    tuples = d.random.permutation(np.array(list(np.ndindex(x.shape[:depth]))))[:3]
    updates = d.floats([len(tuples), *x.shape[depth:]])
    return call(x, tuples - d.pick(0, x.shape[:depth]), updates, reduction=d.pick(None, "add"))


# ---- Control flow and sequences. Each body has an op whose meaning depends on the opset. ----


@generates("If")
def branch(d):
    nodes = """s = Softmax(x0)
        y0 = If(x1) <then_branch = t () => (float[2,3,2] a) { a = LogSoftmax<axis=1>(s) },
                     else_branch = e () => (float[2,3,2] b) { b = Neg(s) }>"""
    return call(d.floats([2, 3, 2]), d.integers([], 0, 1, bool), nodes=nodes)


@generates("Loop")
def loop(d):
    nodes = """y0, y1 = Loop(x1, x2, x0)
        <body = b (int64 i, bool c, float[2,3,2] v) => (bool d, float[2,3,2] n, float[2,3,2] s) {
            d = Identity(c)
            s = Softmax<axis=1>(v)
            n = Add(s, x0)
        }>"""
    return call(d.floats([2, 3, 2]), d.integers([], 1, 3), np.array(True), nodes=nodes, outputs=2)


@generates("Scan")
def scan(d):
    body = """num_scan_inputs = 1,
        body = b (float[2,2,2] v, float[2,2,2] x) => (float[2,2,2] n, float[2,2,2] s) {
            s = Softmax<axis=1>(x)
            n = Sub(s, v)
        }"""
    if d.opset < 9:
        nodes = f'y0, y1 = Scan<directions=[{d.int(0, 1)}], {body}>("", x0, x1)'
        return call(d.floats([3, 2, 2, 2]), d.floats([3, 4, 2, 2, 2]), nodes=nodes, outputs=2)
    ways = "".join(
        f"scan_{side}_axes=[{d.axis(4)}], scan_{side}_directions=[{d.int(0, 1)}], "
        for side in ("input", "output")
    )
    nodes = f"y0, y1 = Scan<{ways}{body}>(x0, x1)"
    return call(d.floats([2] * 3), d.floats([2] * 4), nodes=nodes, outputs=2)


@generates("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase")
@generates("SequenceInsert SequenceLength SplitToSequence")
def sequences(d):
    nodes = f"""i = Constant<value = int64 {{{d.int(-2, 1)}}}>()
        parts = SplitToSequence<axis={d.axis(3)}, keepdims={d.int(0, 1)}>(x0)
        part = SequenceAt(parts, i)
        more = SequenceInsert(parts, part{d.pick("", ", i")})
        fewer = SequenceErase(more{d.pick("", ", i")})
        y0 = ConcatFromSequence<axis={d.axis(2)}, new_axis={d.int(0, 1)}>(fewer)
        pair = SequenceConstruct(x0, part)
        y1 = SequenceLength(pair)
        none = SequenceEmpty<dtype=1>()
        y2 = SequenceLength(none)"""
    return call(d.floats(d.ints(3, 2, 4)), nodes=nodes, outputs=3)


@generates("Compress")
def compress(d):
    shape = d.shape()
    axis = d.maybe(d.axis(len(shape)))
    return call(d.floats(shape), d.integers([d.int(1, shape[axis or 0])], 0, 1, bool), axis=axis)


@generates("Unique")
def unique(d):
    shape = d.shape(most=3)
    return call(d.ties(shape), axis=d.maybe(d.axis(len(shape))), sorted=d.flag(), outputs=4)


@generates("Det")
def determinant(d):
    return call(d.floats([*d.shape(0, 2), *[d.int(1, 4)] * 2]))


@generates("NonMaxSuppression")
def suppression(d):
    images, count = d.int(1, 2), d.int(1, 30)
    return call(
        d.floats([images, count, 4], 0.1, 3),
        d.floats([images, d.int(1, 3), count]),
        center_point_box=d.flag(),
        max_output_boxes_per_class=[d.int(0, 9)],
        iou_threshold=np.float32([d.real(0, 0.6)]),
        score_threshold=d.maybe(np.float32([d.real(-1, 1)])),
    )


@generates("RoiAlign")
def roi_align(d):
    count = d.int(1, 4)
    corners = np.sort(d.floats([count, 2, 2], -2, 9), axis=1).reshape(count, 4)
    return call(
        d.floats([2, 3, 6, 7]),
        corners,
        d.integers([count], 0, 1),
        mode=d.pick(None, "avg", "max"),
        output_height=d.maybe(d.int(1, 3)),
        output_width=d.maybe(d.int(1, 3)),
        sampling_ratio=d.maybe(d.int(0, 3)),
        spatial_scale=d.maybe(d.real(0.3, 2)),
        coordinate_transformation_mode=d.pick(None, "half_pixel", "output_half_pixel"),
    )


@generates("Multinomial")
def multinomial(d):
    """With one likely class in each row, so that any generator gives the same."""
    logits = 200 * np.eye(4, dtype=np.float32)[d.ints(3, 0, 3)]
    return call(
        logits, dtype=d.pick(None, 6, 7), sample_size=d.maybe(d.int(1, 3)), seed=d.maybe(1.0)
    )

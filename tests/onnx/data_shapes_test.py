"""Shapes that depend on data, against ONNX Runtime."""

import numpy as np
import pytest
import torch
import torchvision

from tests.onnx.support import check, export, floats, refusal, save

COUNT = "c = Greater(x, zero)  i = Cast<to=7>(c)  n = ReduceSum<keepdims=0>(i)"
CONSTANTS = """
    zero = Constant<value_float=0.0>()  start = Constant<value_int=0>()
    one = Constant<value_int=1>()  first = Constant<value_ints=[0]>()
    yes = Constant<value=bool {1}>()  most = Constant<value_float=90.0>()
"""
BODY = """body (int64 step, bool on, float[r, 3] a) => (bool more, float[r, 3] b, float row) {
    size = Abs(a)  b = Add(size, a2)  row = ReduceMean<keepdims=0>(b)  %s
}"""
GRAPHS = {
    "range": f"{COUNT}  y = Range(start, n, one)",
    "slice": f"{COUNT}  end = Unsqueeze(n, first)  y = Slice(x, first, end, first)",
    "fill": f"{COUNT}  twice = Add(n, n)  s = Unsqueeze(twice, first)  y = ConstantOfShape(s)",
    "nonzero": "c = Greater(x, zero)  p = NonZero(c)  t = Transpose(p)  y = GatherND(x, t)",
    "compress": """m = ReduceMax<keepdims=0>(x, last)  c = Greater(m, zero)
        y = Compress<axis=0>(x, c)""",
    "unique": "r = Round(x)  u, p, y, n = Unique<sorted=0>(r)",
    "counted_loop": f"""{COUNT}  a2 = Mul(x, x)
        z, y = Loop<body={BODY % "more = Identity(on)"}>(n, yes, x)""",
    "stopped_loop": f"""e = Exp(x)  a2 = Identity(e)
        z, y = Loop<body={BODY % "more = Less(row, most)"}>("", yes, x)""",
}
TYPES = {"range": "int64", "unique": "int64"}
CALLS = [{"x": floats(rows, 3)} for rows in (6, 6, 1, 40)] + [{"x": -abs(floats(5, 3))}]


def graph(folder, body, kind="float"):
    last = "last = Constant<value_ints=[-1]>()"
    return save(folder, f"g (float[rows, 3] x) => ({kind}[] y) {{ {CONSTANTS} {last} {body} }}")


@pytest.mark.parametrize("name", GRAPHS)
def test_a_new_count_compiles_nothing(name, tmp_path):
    model = check(graph(tmp_path, GRAPHS[name], TYPES.get(name, "float")), *CALLS)
    assert model.compilations == 1, model.shapes


def test_branches_of_different_shapes_each_get_a_compilation(tmp_path):
    body = """s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
        y = If<then_branch=t () => (float[] a) { a = Concat<axis=0>(x, x) },
               else_branch=e () => (float[] b) { b = Neg(x) }>(c)"""
    calls = [{"x": abs(call["x"]) * sign} for call in CALLS for sign in (1, -1)]
    assert check(graph(tmp_path, body), *calls).compilations == 2


def test_a_loop_with_a_shape_from_data_inside_is_unrolled(tmp_path):
    body = """two = Add(one, one)
    y = Loop<body=body (int64 step, bool on, float[r, 3] a) => (bool more, float[r, 3] b) {
        p = NonZero(a)  q = Cast<to=1>(p)  s = ReduceSum<keepdims=0>(q)
        b = Add(a, s)  more = Identity(on)
    }>(two, yes, x)"""
    check(graph(tmp_path, body), *CALLS)


def test_a_loop_that_shrinks_until_its_data_stops_it_is_refused(tmp_path):
    body = """f = Flatten<axis=0>(x)
    y = Loop<body=body (int64 step, bool on, float[] a) => (bool more, float[] b) {
        mean = ReduceMean(a)  c = Greater(a, mean)  all = Reshape(c, last)  b = Compress(a, all)
        n = Size(b)  more = Greater(n, one)
    }>("", yes, f)"""
    assert "shapes that depend on data" in refusal(graph(tmp_path, body), **CALLS[0])


class Detector(torch.nn.Module):
    """The steps of a two-stage detector, after a resize to a shorter side of 12."""

    def forward(self, image):
        sizes = torch.onnx.operators.shape_as_tensor(image)[2:].float()
        wanted = (sizes * (12 / sizes.min())).long()
        image = torch.nn.functional.interpolate(image, [wanted[0], wanted[1]], mode="bilinear")
        cells = image[0].flatten(1).t()
        cells = cells[cells[:, 4] > 0]
        boxes = torch.cat([cells[:, :2] + 4, cells[:, :2] + 5 + cells[:, 2:4].abs()], 1)
        kept = torchvision.ops.nms(boxes, cells[:, 4], 0.3)[:20]
        return torchvision.ops.roi_align(image, [boxes[kept]], 2, sampling_ratio=2)


def test_a_detector_takes_any_image_with_one_compilation(tmp_path):
    options = {
        "input_names": ["image"],
        "dynamic_axes": {"image": {2: "h", 3: "w"}},
        "opset_version": 17,
    }
    path = export(Detector(), (torch.randn(1, 5, 20, 30),), tmp_path / "model.onnx", **options)
    images = [floats(1, 5, h, w) for h, w in [(20, 30), (31, 17), (50, 50)]]
    model = check(path, *({"image": np.ascontiguousarray(image)} for image in images))
    assert model.compilations == 1, model.shapes

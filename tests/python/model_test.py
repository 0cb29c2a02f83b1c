"""frit.compile, frit.load, and the views of the compiler."""

import collections
import copy
import importlib.metadata
import pickle
import re
import subprocess
import sys
import threading
import tracemalloc

import frit
import numpy as np
import pytest
import torch

DOUBLE = "graph(%x: f32[2,3]):\n  %y = elementwise_add(x=%x, y=%x)\n  return (%y)"
BROADCAST = "graph(%x: f32[n], %y: f32[m]): %z = aten.add.Tensor(self=%x, other=%y) return (%z)"
Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(model, x, dynamic=False):
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    shapes = ({0: torch.export.Dim("batch", max=64)},) if dynamic else None
    return torch.export.export(module, (x,), dynamic_shapes=shapes)


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "model.frit").write_text(text)
        return tmp_path / "model.frit"

    return write


def test_the_version_is_the_distributions():
    assert frit.__version__ == importlib.metadata.version("frit")


def test_outputs_are_of_the_inputs_kind(written):
    model = frit.compile(written(DOUBLE))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(model(x), 2 * x, strict=True)
    assert torch.equal(model(x=torch.from_numpy(x).requires_grad_()), torch.from_numpy(2 * x))
    assert list(model.run({"x": x})) == ["y"]


def test_any_layout_of_an_input_is_read_rightly(written):
    model = frit.compile(written(DOUBLE))
    wide = np.arange(24, dtype=np.float32).reshape(6, 4)
    locked = wide[:2, :3].copy()
    locked.flags.writeable = False
    misaligned = np.frombuffer(b"\0" + locked.tobytes(), np.float32, offset=1).reshape(2, 3)
    row = np.broadcast_to(wide[0, :3], (2, 3))
    for x in [wide[:3, :2].T, wide[::-3, 1:], row, locked, locked.astype(">f4"), misaligned]:
        np.testing.assert_array_equal(model(x), 2 * x)
    negated = torch._neg_view(torch.from_numpy(wide[:2, :3].copy()))
    assert torch.equal(model(negated), 2 * negated)


def test_a_dense_input_is_not_copied(written):
    model = frit.compile(
        written("graph(%x: f32[16000000]):\n %y = reduce_max(x=%x, axes=[0])\n return (%y)")
    )

    def peak_kilobytes():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # noqa: SIM115

    for x in (np.ones(16_000_000, np.float32), torch.ones(16_000_000)):
        with open("/proc/self/clear_refs", "w") as reset:
            reset.write("5")
        before = peak_kilobytes()
        assert model(x) == 1
        assert peak_kilobytes() - before < 16_000


def test_errors_are_exceptions_that_name_the_cause(written, tmp_path):
    model = frit.compile(written(DOUBLE))
    for call, cause in [
        (lambda: model(np.zeros((2, 3))), r"input 'x' must be f32\[2,3\], not f64\[2,3\]"),
        (lambda: model("text"), "'x': expected an array"),
        (lambda: model(torch.zeros(2, 3, device="meta")), "'x'"),
        (lambda: model(), "input 'x' is missing"),
        (lambda: model(z=1), "no input is named 'z'"),
        (lambda: frit.compile(tmp_path / "absent.pt2"), "absent.pt2"),
        (lambda: frit.compile(written(DOUBLE), "tpu"), "tpu"),
        (lambda: frit.compile(written(DOUBLE), passes=["Decompose"]), "did you mean 'Decomposer'"),
        (lambda: frit.compile(written("graph(")), "model.frit:1"),
    ]:
        with pytest.raises(frit.Error, match=cause):
            call()
    with pytest.raises(frit.UnsupportedError, match="aten.special_airy_ai.default"):
        frit.compile(exported(torch.special.airy_ai, torch.ones(3)))
    with pytest.raises(TypeError, match="export it"):
        frit.compile(torch.nn.ReLU())


def test_the_models_own_structures_go_in_and_come_out():
    def function(x):
        return {"pair": Pair(x["a"].min(), x["b"][0].max()), "rest": [None, 3, x["a"] * x["k"]]}

    x = {"a": torch.randn(3), "b": [torch.randn(2)], "k": 2}
    model = frit.compile(exported(function, x))
    actual = model(x)
    assert actual["rest"][:2] == [None, 3] and actual["pair"].high == x["b"][0].max()
    assert torch.equal(actual["rest"][2], x["a"] * 2)
    with pytest.raises(frit.Error, match="must be 2"):
        model(x | {"k": 3})


def test_a_dicts_keys_come_out_as_they_went_in():
    keys = [1, 2.5, float("inf"), 2**70 + 1]
    model = frit.compile(exported(lambda x: {key: x + 1 for key in keys}, torch.ones(2)))
    assert list(model(torch.ones(2))) == keys


def test_one_compilation_serves_every_shape():
    net = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Softmax(1))
    model = frit.compile(exported(net, torch.randn(2, 4), dynamic=True))
    (size,) = re.findall(r"^main\(input: f32\[(\w+),4\]\) -> \(\w+: f32\[\1,3\]\)", model.shapes)
    assert f"{size} <= 64" in model.shapes and model.compilations == 0
    for batch in [1, 5, 64, 5, 7, 1]:
        x = torch.randn(batch, 4)
        torch.testing.assert_close(model(x), net(x))
    with pytest.raises(frit.Error, match="64"):
        model(torch.randn(65, 4))
    with pytest.raises(frit.Error, match="input 'input' is missing"):
        model(None)
    assert model.compilations == 1


def test_a_call_that_fails_a_guard_compiles_again(written):
    model = frit.compile(written(BROADCAST))
    for size, compilations in [(3, 1), (5, 1), (1, 2), (7, 2), (1, 2)]:
        x, y = np.arange(max(size, 2), dtype="f"), np.ones(size, "f")
        np.testing.assert_array_equal(model(x, y), x + y, strict=True)
        assert model.compilations == compilations
    assert model.shapes.count("main(") == 2 and "from aten.add.Tensor" in model.shapes


def test_exact_shapes_specialise_in_a_bounded_cache():
    linear = torch.nn.Linear(4, 3)
    program = exported(linear, torch.randn(2, 4), dynamic=True)
    model = frit.compile(program, exact_shapes=True, cache_size=2)
    for batch, compilations in [(5, 1), (1, 2), (5, 2), (7, 3), (5, 3), (1, 4)]:
        x = torch.randn(batch, 4)
        torch.testing.assert_close(model(x), linear(x))
        assert model.compilations == compilations
    assert re.findall(r"input: f32\[(\w+),4", model.shapes) == ["5", "1"]
    with pytest.raises(frit.Error, match="64"):
        model(torch.randn(65, 4))


def test_buffers_carry_over_from_shape_to_shape_and_inputs_are_changed_in_place():
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            return self.total.add_(x.mul_(2).sum()) + 0

    model = frit.compile(exported(Total(), torch.zeros(2), dynamic=True))
    x = np.ones(3, np.float32)
    assert [model(x), model(torch.ones(2)), model(x)] == [6, 10, 22]
    assert x.tolist() == [4, 4, 4]
    model.reset()
    assert model(torch.ones(2)) == 4


def test_random_draws_differ_by_call_and_follow_the_seed():
    model = frit.compile(exported(torch.rand_like, torch.zeros(8)))
    first, second = model(torch.zeros(8)), model(torch.zeros(8))
    model.seed(0)
    assert not torch.equal(first, second) and torch.equal(model(torch.zeros(8)), first)


def test_a_run_releases_the_gil(written):
    # It waits for a flag that only Python can set, or gives up after a billion turns.
    model = frit.compile(
        written("""graph(%flag: bool[], %limit: i64[]):
          %zero = fill_constant(shape=[], value=0, dtype=i64)
          %turns = loop(carried=[%zero], invariants=[%flag, %limit])
            block(%i: i64[], %flag: bool[], %limit: i64[]):
              %has_turns = less_than(x=%i, y=%limit)
              %more = bitwise_and(x=%has_turns, y=%flag)
              return (%more)
            block(%i: i64[], %flag: bool[], %limit: i64[]):
              %next = aten.add.Scalar(self=%i, other=1)
              return (%next)
          return (%turns)""")
    )
    flag = np.array(True)
    threading.Timer(0.05, flag.fill, [False]).start()
    assert model(flag, np.array(10**9)) < 10**9


DAEMON = """
import sys, threading, time, frit, numpy

class Slow:
    def __dlpack__(self, **options):
        started.set()
        time.sleep(0.01)
        return numpy.ones((2, 3), "f").__dlpack__()

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

def call(model, x):
    while True:
        model(x)

started = threading.Event()
sys.slow_exit = SlowExit()
for x in (numpy.ones((2, 3), "f"), Slow()):
    threading.Thread(target=call, args=(frit.compile(sys.argv[1]), x), daemon=True).start()
started.wait()
"""


def test_python_exits_quietly_while_daemon_threads_are_in_calls(written):
    done = subprocess.run([sys.executable, "-c", DAEMON, written(DOUBLE)], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_threads_share_a_model():
    model = frit.compile(exported(lambda x: x.cumsum(1) * 2, torch.ones(2, 50), dynamic=True))
    wrong = []

    def work(size):
        x = torch.randint(9, (size, 50)).float()
        wrong.extend(size for _ in range(200) if not torch.equal(model(x), x.cumsum(1) * 2))

    threads = [threading.Thread(target=work, args=(size,)) for size in (2, 3, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and model.compilations == 1


def test_calls_leak_nothing(written):
    model, x = frit.compile(written(DOUBLE)), np.ones((2, 3), np.float32)
    model(x)
    tracemalloc.start()
    for _ in range(2000):
        model(x)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10_000


@pytest.mark.parametrize("example", [(), (torch.ones(5, 4),)])
def test_a_saved_model_serves_every_shape_in_range(example, tmp_path):
    linear = torch.nn.Linear(4, 3)
    model = frit.compile(exported(linear, torch.ones(2, 4), dynamic=True))
    model.save(tmp_path / "m.fritx", *example)
    loaded = frit.load(tmp_path / "m.fritx")
    for x in (torch.randn(batch, 4) for batch in (5, 1, 0, 64)):
        torch.testing.assert_close(loaded(x), linear(x))
    assert loaded.compilations == 0 and f"with the hint {5 if example else 2}" in loaded.shapes
    with pytest.raises(frit.Error, match="65.*64"):
        loaded(torch.ones(65, 4))


def test_a_saved_model_refuses_with_its_guard(written, tmp_path):
    path = written("graph(%x: f32[rows,2]): %y = reshape(x=%x, shape=[128]) return (%y)")
    frit.compile(path).save(tmp_path / "m.fritx")
    with pytest.raises(frit.Error, match="rows is 3, which fails the guard .* from reshape"):
        frit.load(tmp_path / "m.fritx")(np.ones((3, 2), "f"))


def test_a_file_keeps_the_variants_of_earlier_calls_and_warns_of_the_rest(tmp_path):
    shapes = ({0: torch.export.Dim("n")},)
    model = frit.compile(
        torch.export.export(
            Function(lambda x: x.logcumsumexp(0)), (torch.ones(5),), None, dynamic_shapes=shapes
        )
    )
    with pytest.warns(UserWarning, match="only part of the range of x_0"):
        model.save(tmp_path / "m.fritx")
    model(torch.ones(5)), model(torch.ones(5000))
    model.save(tmp_path / "m.fritx")
    last = frit.load(tmp_path / "m.fritx")(torch.zeros(4500))[-1]
    assert last.exp().item() == pytest.approx(4500, rel=1e-4)


@pytest.mark.parametrize("antialias", [False, True])
def test_resizing_to_the_same_size_spreads_no_nan(antialias):
    def resize(x):
        return torch.nn.functional.interpolate(x, (5, 6), mode="bilinear", antialias=antialias)

    shapes = (dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC),)
    example, x = torch.randn(1, 1, 8, 9), torch.randn(1, 1, 5, 6)
    x[0, 0, 2, 3] = torch.nan
    model = frit.compile(torch.export.export(Function(resize), (example,), dynamic_shapes=shapes))
    for each in (example, x):
        torch.testing.assert_close(model(each), resize(each), equal_nan=True)


def test_a_file_serves_inputs_that_are_empty_together(written, tmp_path):
    frit.compile(written(BROADCAST)).save(tmp_path / "m.fritx")
    assert frit.load(tmp_path / "m.fritx")(np.ones(0, "f"), np.ones(0, "f")).shape == (0,)


def test_exact_shapes_save_the_example_alone(written, tmp_path):
    x = np.ones(3, "f")
    frit.compile(written(BROADCAST), exact_shapes=True).save(tmp_path / "m.fritx", x, x)
    loaded = frit.load(tmp_path / "m.fritx")
    assert loaded(x, x).tolist() == [2, 2, 2]
    with pytest.raises(frit.Error, match=r"input 'x' must be f32\[3\]"):
        loaded(x[:2], x[:2])


@pytest.mark.parametrize("kind", ["source", "file", "pickle"])
def test_entry_points_share_weights_and_buffers(kind, tmp_path):
    class Store(torch.nn.Module):
        def __init__(self, adds):
            super().__init__()
            self.adds = adds
            self.weight = torch.nn.Parameter(torch.arange(65536.0).reshape(256, 256) % 3)
            self.register_buffer("total", torch.zeros(256))

        def forward(self, x):
            y = x @ self.weight
            return self.total.add_(y.sum(0)) + 0 if self.adds else y + self.total

    x = torch.ones(3, 256)
    programs = {name: exported(Store(name == "add"), x, dynamic=True) for name in ("add", "read")}
    model = frit.compile(programs)
    if kind == "file":
        model.save(tmp_path / "m.fritx")
        assert (tmp_path / "m.fritx").stat().st_size < 1.5 * 4 * 65536
        model = frit.load(tmp_path / "m.fritx")
    add, read = (pickled(model.entries) if kind == "pickle" else model.entries).values()
    row = Store(False)(x)[0].detach()
    assert list(model.entries) == ["add", "read"] and torch.equal(read(x[:1])[0], row)
    assert torch.equal(add(x), 3 * row) and torch.equal(add(x[:2]), 5 * row)
    assert torch.equal(read(x), (6 * row).expand(3, -1))
    assert torch.equal(copy.copy(read).entries["add"](x), 8 * row)
    add.reset()
    assert torch.equal(read(x[:1])[0], row)
    with pytest.raises(frit.Error, match="needs at least one"):
        frit.compile({})


def pickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("kind", ["fixed", "dynamic", "compiled"])
def test_a_copy_goes_on_by_itself(duplicate, kind, tmp_path):
    class Noisy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros((), dtype=torch.bfloat16))
            self.register_buffer("step", torch.zeros(()))

        def forward(self, x):
            return self.total.add_(self.step) + 0, torch.rand_like(x)

    x, path = torch.ones(3), tmp_path / "m.pt2"
    torch.export.save(exported(Noisy(), x, dynamic=kind == "dynamic"), path)
    model = frit.compile(path, weights={"step": torch.tensor(2.0)})
    if kind == "compiled":
        model.save(path := tmp_path / "m.fritx")
        model = frit.load(path)
    path.unlink()
    model(x)
    twin = duplicate(duplicate(model))
    for total in (4, 6):
        torch.testing.assert_close(results := twin(x), model(x), rtol=0, atol=0)
        assert results[0] == total
    twin.reset()
    assert (twin(x)[0], model(x)[0]) == (2, 8)


def test_a_pickle_holds_external_data(tmp_path):
    onnx = pytest.importorskip("onnx")
    ports = (
        [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", 3])] for n in "xy"
    )
    weight = onnx.numpy_helper.from_array(np.arange(3, dtype=np.float32), "w")
    add = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    proto = onnx.helper.make_model(onnx.helper.make_graph([add], "g", *ports, [weight]))
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(proto, tmp_path / "m.onnx", **options)
    packed = pickle.dumps(frit.compile(tmp_path / "m.onnx"))
    (tmp_path / "w.bin").unlink()
    assert pickled(pickle.loads(packed))(np.ones((1, 3), np.float32)).tolist() == [[1, 2, 3]]


def test_bf16_rounds_the_products():
    linear, x = torch.nn.Linear(64, 32).requires_grad_(False), torch.randn(8, 64)
    program = torch.export.export(linear, (x,))
    backend = torch.compile(linear, backend="frit", options={"precision": "bf16"})
    for compiled in (frit.compile(program, precision="bf16"), backend):
        assert 1e-4 < (compiled(x) - linear(x)).abs().max() < 0.05
    with pytest.raises(frit.Error, match="must be 'f32' or 'bf16'"):
        frit.compile(program, precision="f16")


def test_the_ir_and_the_passes_are_reachable():
    program = exported(torch.relu, torch.ones(3))
    assert "aten.relu.default" in frit.ir(program, passes=[])
    assert "max(" in frit.ir(program) and "@group" in frit.ir(program)
    dynamic = exported(torch.relu, torch.ones(3), dynamic=True)
    assert "in [0, 64] hint 5" in frit.ir(dynamic, inputs={"x": torch.ones(5)})
    assert "symbol" not in frit.ir(dynamic, exact_shapes=True)
    training = frit.passes("training")
    assert "FoldBatchNorm" not in training and set(training) < set(frit.passes())
    assert "link_xpu_op_max_pass" in frit.passes("inference", "xpu")
    assert {"cpu", "interpreter", "xpu"} <= set(frit.targets())


def test_a_routine_takes_a_size_that_another_op_has_pinned():
    class Pinning(torch.nn.Module):
        def forward(self, x):
            return (x * 2).cumprod(0), x.scatter_add(0, x.argsort(0), x), torch.pdist(x)

    x = torch.randn(5, 3)
    program = torch.export.export(Pinning(), (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    model = frit.compile(program)
    torch.testing.assert_close(model(x), Pinning()(x))
    assert "== 5" in str(model.shapes)

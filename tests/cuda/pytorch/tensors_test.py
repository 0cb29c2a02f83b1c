"""Frit's Python entries on CUDA tensors. Each result is held to PyTorch on the CPU."""

import concurrent.futures
import copy
import warnings

import frit
import pytest
import torch
import torch.nn.functional as F
from frit._torch.backend import backend
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::frit.FallbackWarning")


def close(actual, expected, tolerance=1e-4):
    assert actual.is_cuda
    scale = float(expected.detach().abs().max())
    torch.testing.assert_close(
        actual.detach().cpu().float(), expected.detach().float(), rtol=0, atol=tolerance * scale
    )


def cuda(*tensors):
    return [x.detach().cuda().requires_grad_(x.requires_grad) for x in tensors]


def compiled(function, **options):
    return torch.compile(
        function,
        backend=backend,
        fullgraph=True,
        dynamic=options.pop("dynamic", None),
        options={"strict": True, **options},
    )


def exported(model, *example, **options):
    return torch.export.export(model, example, **options)


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 8))


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.words, self.qkv, self.head = nn.Embedding(24, 16), nn.Linear(16, 48), nn.Linear(16, 24)
        self.dropout = dropout

    def forward(self, ids, labels):
        x = self.words(ids)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout)
        logits = self.head(x + mixed.transpose(1, 2).flatten(2))
        return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def tokens(batch=2, length=6):
    return torch.randint(24, (batch, length)), torch.randint(24, (batch, length))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("table", torch.tensor([0.0, 1, 1, 1]))

    def forward(self, ids):
        self.total += self.table[ids].cumsum(0)
        return self.total * 1


# frit.compile


def test_a_model_takes_and_gives_cuda_tensors_without_waiting(gpu):
    model, x = mlp(), torch.randn(5, 16)
    run = frit.compile(exported(model, x), "cuda")
    inputs = cuda(x, 2 * x, 3 * x)
    for _ in range(3):
        run(inputs[0])
    with gpu.without_waiting():
        outputs = [run(each) for each in inputs]
    for factor, output in enumerate(outputs, 1):
        close(output, model(factor * x))
    assert not run(x).is_cuda


def test_a_model_exported_on_the_gpu_runs():
    model, x = mlp(), torch.randn(5, 16)
    run = frit.compile(exported(copy.deepcopy(model).cuda(), x.cuda()), "cuda")
    close(run(x.cuda()), model(x))


def test_a_call_is_ordered_on_the_callers_stream(gpu):
    model, x = mlp(), torch.randn(5, 16)
    run = frit.compile(exported(model, x), "cuda")
    for factor in range(1, 5):
        with gpu.new_stream():
            close(run(x.cuda() * factor), model(factor * x))


def test_a_call_runs_on_the_tensors_gpu(gpu):
    if gpu.count < 2:
        pytest.skip("there is one GPU")
    model, x = mlp(), torch.randn(5, 16)
    run = frit.compile(exported(model, x), "cuda")
    for device in ["cuda:1", "cuda:0", "cuda:1"]:
        output = run(x.to(device))
        assert output.device == torch.device(device)
        close(output, model(x))
    counter = frit.compile(exported(Counter(), torch.arange(4)), "cuda")
    counter(torch.arange(4).to("cuda:1"))
    with pytest.raises(frit.Error, match="on device 0, and the model's state is on device 1"):
        counter(torch.arange(4).to("cuda:0"))
    add = frit.compile(exported(nn.MSELoss(), x, x.clone()), "cuda")
    with pytest.raises(frit.Error, match="on cuda:1, and another is on cuda:0"):
        add(x.to("cuda:0"), x.to("cuda:1"))


def test_views_foreign_arrays_and_host_tensors_are_taken():
    class Foreign:
        def __init__(self, tensor):
            self.tensor = tensor

        def __dlpack__(self, **_):
            return torch.utils.dlpack.to_dlpack(self.tensor)

        def __dlpack_device__(self):
            return 1, 0

    x, y = torch.randn(2, 5, 16)
    run = frit.compile(exported(nn.MSELoss(reduction="none"), x, y), "cuda")
    shifted = torch.cat([torch.zeros(1), x.flatten()]).cuda()[1:].view(5, 16)
    for first in [
        x.T.contiguous().cuda().T,
        shifted,
        x.repeat(1, 2).cuda()[:, :16],
        Foreign(x.cuda()),
        x,
        x.numpy(),
    ]:
        close(run(first, y.cuda()), (x - y) ** 2)


def test_varying_shapes_compile_once_and_do_not_wait(gpu):
    model = mlp()
    run = frit.compile(
        exported(model, torch.randn(9, 16), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]), "cuda"
    )
    batches = [torch.randn(rows, 16) for rows in (40, 3, 17, 8, 3)]
    inputs = cuda(*batches)
    # A new shape may wait for memory to grow, or for a library to load a kernel.
    list(map(run, inputs))
    with gpu.without_waiting():
        outputs = list(map(run, inputs))
    for output, batch in zip(outputs, batches, strict=True):
        close(output, model(batch))
    assert run.compilations == 1


def test_threads_share_a_model_each_on_its_own_stream(gpu):
    model, x = mlp(), torch.randn(5, 16)
    run = frit.compile(exported(model, x), "cuda")

    def work(factor):
        with gpu.new_stream():
            for _ in range(5):
                close(run((factor * x).cuda()), model(factor * x))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 17)))


def test_a_failure_is_reported_later_and_changes_no_state(gpu):
    good, bad = cuda(torch.arange(4), torch.tensor([0, 1, 9, 3]))
    run = frit.compile(exported(Counter(), torch.arange(4)), "cuda")
    for _ in range(3):
        run(good)
    with gpu.without_waiting():
        for ids in (good, bad, good, good):
            run(ids)
    with pytest.raises(frit.Error, match=r"earlier call has failed.*the 2 after it.*out of range"):
        frit.synchronize()
    close(run(good), 5 * torch.arange(4.0))
    run(bad)
    torch.cuda.synchronize()
    with pytest.raises(frit.Error, match="out of range"):
        run(good)
    close(run(good), 6 * torch.arange(4.0))
    frit.synchronize()


def test_a_model_writes_back_to_a_cuda_input():
    class Doubles(nn.Module):
        def forward(self, x, y):
            return x.mul_(2) + y

    x, y = torch.randn(2, 4)
    run = frit.compile(exported(Doubles(), x.clone(), y), "cuda")
    given = x.cuda()
    close(run(given, y.cuda()), 2 * x + y)
    close(given, 2 * x)
    with pytest.raises(frit.Error, match="shares memory"):
        run(given, given)


def test_a_saved_model_runs_on_cuda_tensors(tmp_path):
    model, x = mlp(), torch.randn(5, 16)
    weights = {name: value.cuda() for name, value in model.state_dict().items()}
    frit.compile(exported(mlp(), x), "cuda", weights=weights, autotune=True).save(
        tmp_path / "model.fritx"
    )
    close(frit.load(tmp_path / "model.fritx")(x.cuda()), model(x))


# frit.Trainer


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 3e-2)])
def test_a_trainer_steps_a_cuda_module_without_waiting(gpu, precision, tolerance):
    model, batches = Block(), [tokens() for _ in range(6)]
    trainer = frit.Trainer(
        copy.deepcopy(model).cuda(),
        "cuda",
        optimizer="sgd",
        lr=0.5,
        momentum=0.9,
        precision=precision,
    )
    on_gpu = [cuda(*batch) for batch in batches]
    losses = [trainer.step(*batch) for batch in on_gpu[:3]]
    with gpu.without_waiting():
        losses += [trainer.step(*batch) for batch in on_gpu[3:]]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    for batch, loss in zip(batches, losses, strict=True):
        optimizer.zero_grad()
        expected = model(*batch)
        expected.backward()
        optimizer.step()
        close(loss, expected, tolerance)
    for name, value in trainer.state_dict().items():
        close(value.cuda(), model.state_dict()[name], tolerance)


def test_a_failed_step_and_those_after_it_change_nothing(gpu):
    batch = tokens()
    program = exported(Block(dropout=0.25), *batch)
    trainer, twin = (frit.Trainer(program, "cuda", lr=0.1) for _ in range(2))
    good = cuda(*batch)
    bad = [good[0], good[1] + 100]
    for each in (trainer, twin):
        for _ in range(3):
            each.step(*good)
    with gpu.without_waiting():
        for given in (bad, good, good):
            trainer.step(*given)
    with pytest.raises(frit.Error, match="out of range"):
        frit.synchronize()
    assert trainer.steps == 3
    assert trainer.step(*good).item() == twin.step(*good).item()
    for name, value in twin.state_dict().items():
        assert torch.equal(trainer.state_dict()[name], value)


# torch.compile


def test_torch_compile_takes_its_target_from_the_tensors(gpu):
    model, x = mlp(), torch.randn(5, 16)
    run, given = compiled(copy.deepcopy(model).cuda()), x.cuda()
    with torch.no_grad():
        for _ in range(3):
            run(given)
        with gpu.without_waiting():
            output = run(given)
    close(output, model(x))


def check_gradients(model, batches, dtype=torch.float32, tolerance=1e-4, **options):
    twin = copy.deepcopy(model).to("cuda", dtype)
    run = compiled(twin, **options)
    for batch in batches:
        model.zero_grad(), twin.zero_grad()
        expected = model(*batch)
        loss = run(*[x.to("cuda", dtype if x.is_floating_point() else x.dtype) for x in batch])
        for each in (expected, loss):
            each.float().square().sum().backward()
        close(loss, expected, tolerance)
        for own, theirs in zip(twin.parameters(), model.parameters(), strict=True):
            close(own.grad, theirs.grad, tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 5e-2)])
def test_torch_compile_trains_attention(dtype, tolerance, dynamic):
    check_gradients(
        Block(), [tokens(), tokens(3, 9)][: 1 + dynamic], dtype, tolerance, dynamic=dynamic
    )


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_each_entry_gives_both_passes_of_attention_to_cudnn(dropout, cudnn_graphs):
    model, batch = Block(dropout).cuda(), cuda(*tokens())
    before = cudnn_graphs()
    frit.Trainer(model, "cuda", precision="bf16").step(*batch)
    assert cudnn_graphs() == before + 2
    with torch.autocast("cuda", torch.bfloat16):
        loss = compiled(model)(*batch)
    loss.backward()
    assert cudnn_graphs() == before + 4
    frit.compile(exported(model.eval(), *batch), "cuda", precision="bf16")(*batch)
    assert cudnn_graphs() == before + 5


def test_torch_compile_trains_pytorchs_own_layers():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(
                16, 2, 32, dropout=0, batch_first=True, norm_first=True
            )

        def forward(self, x, is_padding):
            return self.layer(x, src_key_padding_mask=is_padding)

    is_padding = torch.arange(6) >= torch.tensor([[4], [6]])
    check_gradients(Encoder(), [(torch.randn(2, 6, 16), is_padding)], torch.float16, 1e-2)
    layers = (
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.RMSNorm(32),
        nn.Linear(32, 3),
    )
    check_gradients(nn.Sequential(*layers), [(torch.randn(4, 3, 6, 6),)], tolerance=1e-3)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("autocast", [True, False])
def test_torch_compile_takes_the_norms_statistics_as_a_gpu_has_them(is_training, autocast):
    class Norms(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cuda", torch.float16, enabled=autocast):
                return super().forward(x).softmax(-1, dtype=torch.float32)

    layers = [nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.GroupNorm(2, 8)]
    layers += [nn.Tanh(), nn.LayerNorm(4), nn.InstanceNorm2d(8), nn.LogSigmoid()]
    model, dtype = Norms(*layers).train(is_training), torch.float32 if autocast else torch.float16
    for weight in model.parameters():
        nn.init.normal_(weight)
    check_gradients(model, [(torch.randn(4, 8, 4, 4),)], dtype, 3e-2)


@pytest.mark.parametrize("mask_needs_gradient", [False, True])
def test_torch_compile_attends_with_masks_and_shared_heads(mask_needs_gradient):
    def attend(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
            .transpose(1, 2)
            .flatten(2)
        )

    shapes = [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8), (2, 1, 5, 7)]
    tensors = [torch.randn(shape).bfloat16().float() for shape in shapes]
    tensors[3][0, 0, 1] = -torch.inf
    for x in tensors[: 3 + mask_needs_gradient]:
        x.requires_grad_()
    given = cuda(*[x.bfloat16() for x in tensors])
    weights = torch.randn(2, 5, 32)
    actual, expected = compiled(attend)(*given), attend(*tensors)
    actual.backward(weights.bfloat16().cuda())
    expected.backward(weights)
    close(actual, expected, 2e-2)
    for own, theirs in zip(given, tensors, strict=True):
        if theirs.requires_grad:
            close(own.grad, theirs.grad, 3e-2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_both_passes_drop_the_same_weights(dtype):
    # With the identity as values, the result is the weights that were kept.
    q, k = (torch.randn(2, 2, 16, 16).to(dtype) for _ in range(2))
    v, grad = (
        torch.eye(16, dtype=dtype).expand(2, 2, 16, 16).clone(),
        torch.randn(2, 2, 16, 16).to(dtype),
    )
    given = cuda(*[x.requires_grad_() for x in (q, k, v)])
    run = compiled(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.25))
    actual = run(*given)
    actual.backward(grad.cuda())
    is_kept = actual.detach().cpu() != 0
    assert 0.68 < is_kept.float().mean() < 0.82
    assert not torch.equal(run(*given).detach().cpu() != 0, is_kept)
    expected = ((q.float() @ k.float().mT / 4).softmax(-1) * is_kept / 0.75) @ v.float()
    expected.backward(grad.float())
    close(actual, expected, 1e-2)
    for own, theirs in zip(given, (q, k, v), strict=True):
        close(own.grad, theirs.grad, 1e-2)


def test_torch_compile_leaves_copies_and_host_scalars_to_pytorch():
    def function(x, y, factor):
        return (x.sin() * (factor + 1) + y.to(x.device)).cpu(), x.size(0) + 1

    x, y, factor = torch.randn(5), torch.randn(5), torch.tensor(2.0)
    actual, count = compiled(function, dynamic=True)(x.cuda(), y, factor)
    torch.testing.assert_close(actual, x.sin() * 3 + y)
    assert count == 6
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = torch.compile(lambda x, y: (x + 1, y.cos()), backend=backend)
        torch.testing.assert_close(run(x.cuda(), y)[1], y.cos())
    assert "not dense and on cuda:0" in str(caught[0].message)


def test_torch_compile_takes_what_only_a_gpu_traces():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))

        def forward(self, x):
            q = self.linear(x) + torch.tensor([1.0, 2] * 4, device=x.device, dtype=x.dtype)
            return torch.ops.aten.scaled_dot_product_attention.default(q, x, x).view(-1, 8)

    check_gradients(Odd(), [(torch.randn(2, 2, 3, 8),)], torch.float16, 3e-2)
    gradient = torch.func.grad(lambda q: F.scaled_dot_product_attention(q, q, q).sum())
    q = torch.randn(2, 2, 3, 8)
    close(compiled(gradient)(q.cuda()), gradient(q))


def test_bf16_keeps_a_large_bias_exact():
    class Attends(nn.Module):
        def forward(self, q, v, bias):
            return F.scaled_dot_product_attention(q, q, v, bias)

    inputs = (
        torch.randn(1, 1, 16, 8),
        torch.randn(1, 1, 16, 8),
        500 + 0.7 * torch.arange(16.0)[None],
    )
    run = frit.compile(exported(Attends(), *inputs), "cuda", precision="bf16")
    close(run(*cuda(*inputs)), Attends()(*inputs), 3e-2)


def test_a_trainer_warns_that_hooks_leave_attention_unfused():
    model, batch = Block().cuda(), cuda(*tokens())
    model.head.weight.register_hook(lambda grad: 2 * grad)
    with pytest.warns(match="attention is not fused"):
        frit.Trainer(model, "cuda").step(*batch)


def test_one_synchronize_reports_every_model():
    runs = [frit.compile(exported(Counter(), torch.arange(4)), "cuda") for _ in range(2)]
    for run in runs:
        run(torch.arange(4).cuda() + 9)
    with pytest.raises(frit.Error, match="out of range"):
        frit.synchronize()
    frit.synchronize()
    runs[0](torch.arange(4).cuda() + 9)
    with pytest.raises(frit.Error, match="out of range"):
        runs[0].reset()


def test_frozen_cuda_weights_are_followed(gpu):
    model, x = mlp(), torch.randn(5, 16)
    twin = copy.deepcopy(model).cuda()
    run = compiled(twin, freeze=True)
    with torch.no_grad():
        for _ in range(2):
            close(run(x.cuda()), model(x))
            for each in (model, twin):
                each[0].weight.data.mul_(2)
        # The emulation's tensors borrow their memory, so Frit takes their checksums in each call.
        if not gpu.is_emulated:
            given = x.cuda()
            for _ in range(3):
                run(given)
            with gpu.without_waiting():
                run(given)

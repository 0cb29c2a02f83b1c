"""Shapes that depend on data, mixtures of experts and the ops of detectors, against eager."""

import copy

import frit
import pytest
import torch
import torchvision
import transformers
from torch.export import Dim


class Calls(torch.nn.Module):
    def __init__(self, function, width=6):
        super().__init__()
        self.function = function
        self.weight = torch.nn.Parameter(torch.randn(width, width) / 2)

    def forward(self, x):
        return self.function(x, self.weight)


def put_under_a_mask(x, w):
    y, mask = (x @ w).clone(), x > 0
    y[mask] = y[mask].exp()
    return y


def counts_of(x):
    return (x[:, 0].abs() * 2).long()


def until_large(x, w):
    def step(y):
        return (y + (y @ w).sigmoid(),)

    return torch.while_loop(lambda y: y.sum() < 300, step, (x.clone(),))[0]


FUNCTIONS = {
    "nonzero": lambda x, w: (x > 0).nonzero() * w[0, 0],
    "rows": lambda x, w: (x[x[:, 0] > 0] @ w).softmax(-1),
    "two_masks": lambda x, w: (y := (x @ w)[x > 0])[y < 1].cumsum(0),
    "masked_select": lambda x, w: (x @ w).masked_select(x > 0).square(),
    "put": put_under_a_mask,
    "unique": lambda x, w: torch.unique(counts_of(x), return_counts=True)[1] * w[0, 0],
    "bincount": lambda x, w: torch.bincount(counts_of(x)) * w[0, 0],
    "repeat_interleave": lambda x, w: (x @ w).repeat_interleave(counts_of(x), 0),
    "item_as_a_size": lambda x, w: w[0].expand(counts_of(x).sum().item(), 6) * 2,
    "item_as_a_bound": lambda x, w: (x @ w)[: counts_of(x).max().item()],
    "item_as_a_start": lambda x, w: (x @ w)[counts_of(x).max().item() :],
    "item_in_a_range": lambda x, w: torch.arange(counts_of(x).max().item()) * w[0, :, None],
}


def exported(module, rows=20):
    return torch.export.export(module, (torch.randn(rows, 6),), dynamic_shapes=({0: Dim.AUTO},))


def samples():
    return [torch.randn(rows, 6) for rows in (20, 20, 9, 31, 200)]


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_new_count_compiles_nothing(name, target):
    module = Calls(FUNCTIONS[name])
    model = frit.compile(exported(module), target)
    for x in [*samples(), torch.zeros(5, 6)]:
        torch.testing.assert_close(model(x), module(x), rtol=1e-5, atol=1e-4)
    # The interpreter needs a program of its own for some empty tensors.
    assert model.compilations <= (1 if target == "cpu" else 2), model.shapes


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_saved_file_serves_every_count(name, tmp_path):
    module = Calls(FUNCTIONS[name])
    frit.compile(exported(module)).save(tmp_path / "model.fritx")
    model = frit.load(tmp_path / "model.fritx")
    for x in [*samples(), torch.zeros(5, 6)]:
        torch.testing.assert_close(model(x), module(x), rtol=1e-5, atol=1e-4)


def assert_trains_as_eager(module, source, batches):
    module = copy.deepcopy(module)
    trainer = frit.Trainer(source, optimizer="sgd", lr=0.01, weight_decay=0)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    for x in batches:
        optimizer.zero_grad()
        (loss := module(x)).backward()
        optimizer.step()
        assert trainer.step(x) == pytest.approx(loss.item(), rel=1e-4, abs=1e-4)
    torch.testing.assert_close(trainer.state_dict(), module.state_dict(), rtol=1e-4, atol=1e-4)
    return trainer


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_eagers(name):
    module = Calls(lambda x, w: FUNCTIONS[name](x, w).sin().sum() / 10)
    assert assert_trains_as_eager(module, exported(module), samples()).compilations == 1


def test_a_module_with_one_shape_trains_on_an_empty_mask_too():
    module = Calls(lambda x, w: FUNCTIONS["rows"](x, w).sin().sum())
    assert_trains_as_eager(module, module, [torch.randn(9, 6), torch.zeros(9, 6), torch.ones(9, 6)])


def test_a_loop_of_unknown_length_has_a_gradient():
    module = Calls(lambda x, w: until_large(x, w).sin().sum())
    program = torch.export.export(module, (torch.randn(8, 6),))
    batches = [torch.randn(8, 6) + shift for shift in (0, 3, 100, -4)]

    def unrolled(x, w):
        while x.sum() < 300:
            x = x + (x @ w).sigmoid()
        return x.sin().sum() + 0 * w.sum()

    module.function = unrolled
    assert_trains_as_eager(module, program, batches)


@pytest.mark.parametrize("name", ["nonzero", "rows", "masked_select", "put", "repeat_interleave"])
def test_torch_compile_takes_them_whole(name):
    module = Calls(FUNCTIONS[name])
    compiled = torch.compile(module, backend="frit", fullgraph=True, options={"strict": True})
    for x in [torch.randn(9000, 6), torch.zeros(9000, 6), torch.randn(9000, 6)]:
        results = [each(x) for each in (compiled, module)]
        gradients = [torch.autograd.grad(y.tanh().sum() / 9000, module.weight) for y in results]
        torch.testing.assert_close(*results, rtol=1e-5, atol=1e-4)
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_a_count_that_breaks_the_models_check_fails_only_that_call():
    def function(x, w):
        picked = x[x > 0]
        torch._check(picked.size(0) >= 100)
        return picked[:100] * w[0, 0]

    module = Calls(function)
    model = frit.compile(exported(module, rows=60))
    with pytest.raises(frit.Error, match="100"):
        model(torch.zeros(60, 6))
    torch.testing.assert_close(model(x := torch.randn(60, 6)), module(x))


def test_a_failure_in_an_early_stage_changes_no_state():
    class Counts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, index):
            self.calls += 1
            return torch.arange(4)[index].nonzero() * self.calls

    model = frit.compile(torch.export.export(Counts(), (torch.tensor([0, 3]),)))
    with pytest.raises(frit.Error, match="out of range"):
        model(torch.tensor([0, 9]))
    assert model(torch.tensor([0, 3])).tolist() == [[1]]
    assert model(torch.tensor([1, 3])).tolist() == [[0], [2]]


class Experts(torch.nn.Module):
    def __init__(self, gives_loss):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
        config = transformers.MixtralConfig(
            vocab_size=50, num_hidden_layers=2, num_key_value_heads=2, **sizes
        )
        self.model, self.gives_loss = transformers.MixtralForCausalLM(config), gives_loss
        for weight in self.parameters():
            torch.nn.init.normal_(weight, std=0.3)

    def forward(self, ids):
        logits = self.model(ids, use_cache=False).logits
        return logits.logsumexp(-1).mean() if self.gives_loss else logits


@pytest.mark.parametrize("trains", [False, True])
def test_a_mixture_of_experts_as_transformers_exports_it(trains):
    module = Experts(trains).train(trains)
    batches = [torch.randint(50, (2, length)) for length in (7, 2, 40)]
    program = torch.export.export(module, (batches[0],), dynamic_shapes=({1: Dim.AUTO},))
    if trains:
        assert_trains_as_eager(module, program, batches)
        return
    model = frit.compile(program)
    for ids in batches:
        torch.testing.assert_close(model(ids), module(ids), rtol=1e-4, atol=1e-4)
    assert model.compilations == 1
    assert "expert_matmul" in frit.ir(program, "cpu")


def boxes_of(x):
    return torch.cat([x[:, :2], x[:, :2] + x[:, 2:4].abs() + 1], 1) * 3


def regions_of(x, w, **options):
    image = (x[:8] @ w).repeat(2, 3, 1, 1) * torch.arange(6.0).view(2, 3, 1, 1)
    regions = torch.cat([(x[:, 4:5] > 0).float(), boxes_of(x)], 1)
    return torchvision.ops.roi_align(image, regions, (2, 3), 0.7, **options)


def deformed(x, w, masks):
    image = (x[:8] @ w).view(1, 4, 4, 3)
    offsets = (x[:8] @ w.t()).view(1, 8, 3, 2).repeat(1, 2, 1, 1)
    mask = offsets[:, :8].sigmoid() if masks else None
    return torchvision.ops.deform_conv2d(
        image, offsets, w.flatten()[:32].view(4, 2, 2, 2), w[0, :4], mask=mask
    )


DETECTION = {
    "nms": lambda x, w: x[torchvision.ops.nms(boxes_of(x), x[:, 5], 0.2)] @ w,
    "roi_align": regions_of,
    "aligned": lambda x, w: regions_of(x, w, sampling_ratio=2, aligned=True),
    "deformed": lambda x, w: deformed(x, w, False),
    "deformed_with_a_mask": lambda x, w: deformed(x, w, True),
}


@pytest.mark.parametrize("name", DETECTION)
def test_the_ops_of_detectors_are_torchvisions(name):
    module = Calls(DETECTION[name])
    model = frit.compile(exported(module))
    for x in samples():
        torch.testing.assert_close(model(x), module(x), rtol=1e-4, atol=1e-4)
    assert model.compilations == 1, model.shapes
    module.function = lambda x, w: DETECTION[name](x, w).sin().mean()
    assert_trains_as_eager(module, exported(module), samples())


def test_cuda_lists_the_ops_that_only_the_cpu_has():
    class Transforms(torch.nn.Module):
        def forward(self, x):
            spectrum = torch.fft.rfft(x).abs()
            return spectrum, torch.linalg.matrix_exp(x), torch.fft.rfft(x + 1).real

    if "cuda" not in frit.targets():
        pytest.skip("this build has no CUDA target")
    program = torch.export.export(Transforms(), (torch.randn(6, 6),))
    places = r"data_shapes_test.py:\d+"
    with pytest.raises(
        frit.UnsupportedError,
        match=f"matrix_exponential at {places}\n  real_fft at {places}, {places}",
    ):
        frit.compile(program, "cuda", arch="sm_90")

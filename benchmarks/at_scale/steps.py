"""Each contender's AdamW step. A step takes a batch, and returns its loss."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.at_scale.jobs import Batch
from benchmarks.at_scale.products import use_onednn
from benchmarks.results import FRIT, FRIT_BF16, INDUCTOR

EAGER, EAGER_ONEDNN, XLA = "eager", "eager_onednn", "xla"
Step = Callable[[Batch], float]


def _frit(model: torch.nn.Module, rate: float, precision: str) -> Step:
    import frit

    trainer = frit.Trainer(model, lr=rate, precision=precision, threads=torch.get_num_threads())
    return lambda batch: float(trainer.step(**batch))


def _xla(model: Any) -> Step:
    from benchmarks.xla_training import initial_state, training_step

    state = initial_state({name: x.detach().numpy() for name, x in model.model.named_parameters()})
    function = training_step("gpt_step")

    def step(batch: Batch) -> float:
        nonlocal state
        state, loss = function(state, *(x.numpy() for x in batch.values()))
        return float(loss)

    return step


def _pytorch(model: Any, rate: float) -> Step:
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, fused=True)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        result = model(**batch)
        loss = result if torch.is_tensor(result) else result.loss
        del result
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def step_of(contender: str, model: Any, rate: float, varies: bool = False) -> Step:
    """`varies` says whether the batches have different shapes."""
    if contender in (FRIT, FRIT_BF16):
        return _frit(model, rate, "f32" if contender == FRIT else "bf16")
    if contender == XLA:
        return _xla(model)
    if contender != EAGER:
        use_onednn(model)
    if contender == INDUCTOR:
        model = torch.compile(model, dynamic=None if varies else False)
    if torch.distributed.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    return _pytorch(model, rate)

"""The training jobs: a model that returns its loss, and its batches. None has dropout, so
that losses can be compared.
"""

import functools
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.training_models import Classifier, Gpt

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Job:
    build: Callable[[], tuple[nn.Module, list[Batch]]]
    learning_rate: float
    varies: bool = True


def gpt(rows: int, tokens: int) -> tuple[nn.Module, list[Batch]]:
    """The model of the workload gpt_step, at any length."""
    model = Classifier(Gpt(256, tokens, width=256, layers=4))
    draw = functools.partial(torch.randint, 256, (rows, tokens))
    return model, [{"x": draw(), "labels": draw()} for _ in range(4)]


def _texts(boundary: str, count: int) -> list[tuple[str, int]]:
    """Pieces of Python's language reference, and whether each is from its first half."""
    from pydoc_data.topics import topics

    pieces = {
        " ".join(piece.split()): int(2 * number < len(topics))
        for number, topic in enumerate(topics.values())
        for piece in re.split(boundary, topic)
        if re.match(r"\s*[A-Z][a-z]", piece) and len(piece.split()) >= 5
    }
    return random.Random(0).sample(sorted(pieces.items()), count)


def _batches(name: str, texts: list[tuple[str, int]], rows: int, most: int) -> list[Any]:
    """Each is padded to its longest text."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="right")
    batches = []
    for start in range(0, len(texts), rows):
        words, labels = zip(*texts[start : start + rows], strict=True)
        tokens = tokenizer(
            words, padding=True, truncation=True, max_length=most, return_tensors="pt"
        )
        batch = {key: tokens[key] for key in ("input_ids", "attention_mask")}
        batches.append(batch | {"labels": torch.tensor(labels)})
    return batches


def distilbert() -> tuple[nn.Module, list[Batch]]:
    from transformers import AutoModelForSequenceClassification

    name = "distilbert/distilbert-base-uncased"
    rates = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    model = AutoModelForSequenceClassification.from_pretrained(name, **rates)
    return model.train(), _batches(name, _texts(r"(?<=\.)\s", 12 * 16), 16, 128)


def smollm2_lora() -> tuple[nn.Module, list[Batch]]:
    import peft
    from transformers import AutoModelForCausalLM

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    lora = peft.LoraConfig(r=8, lora_alpha=16, task_type="CAUSAL_LM")
    batches = _batches(name, _texts(r"\n\n", 8 * 8), 8, 256)
    for batch in batches:
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return peft.get_peft_model(base, lora).train(), batches


def gpt_job(rows: int, tokens: int) -> Job:
    return Job(functools.partial(gpt, rows, tokens), 1e-3, varies=False)


JOBS = {
    "gpt_2048": gpt_job(1, 2048),
    "distilbert": Job(distilbert, 5e-5),
    "smollm2_lora": Job(smollm2_lora, 2e-4),
}


def build(job: Job) -> tuple[nn.Module, list[Batch]]:
    torch.manual_seed(0)
    return job.build()

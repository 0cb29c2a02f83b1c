"""The streams: the shapes that each one's requests have, and their seeded inputs.

This needs only NumPy, so that a contender's process holds no framework but its own.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.accuracy import Array

STREAMS_SET = "streams"
# The sizes that vary, such as (batch, tokens).
Shape = tuple[int, ...]
Inputs = dict[str, Array]
VOCABULARY = 30522
MOST_TOKENS = 512
SAMPLE_RATE = 16000


def sentences(batch: int, median: int, most: int, random: Generator) -> Shape:
    """A batch is padded to its longest sentence."""
    return batch, int(np.clip(random.lognormal(math.log(median), 0.7, batch).max(), 4, most))


def queued_sentences(most_batch: int, median: int, random: Generator) -> Shape:
    """A server takes what is waiting, which is most often one sentence."""
    return sentences(min(int(random.geometric(0.35)), most_batch), median, 256, random)


def clip(random: Generator) -> Shape:
    return (int(SAMPLE_RATE * np.clip(random.lognormal(math.log(2.5), 0.5), 1, 10)),)


def photo(least_side: int, most_side: int, random: Generator) -> Shape:
    short = int(random.integers(least_side, most_side + 1))
    long = int(short * random.choice([1, 4 / 3, 4 / 3, 3 / 2, 16 / 9]) * random.uniform(1, 1.05))
    return (long, short) if random.random() < 0.3 else (short, long)


def text_inputs(shape: Shape, random: Generator) -> Inputs:
    batch, tokens = shape
    lengths = random.integers(1 + tokens // 4, tokens + 1, (batch, 1))
    lengths[random.integers(batch)] = tokens
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    return {"input_ids": random.integers(1, VOCABULARY, shape) * mask, "attention_mask": mask}


def labelled_text_inputs(shape: Shape, random: Generator) -> Inputs:
    return {**text_inputs(shape, random), "labels": random.integers(2, size=shape[0])}


def audio_inputs(shape: Shape, random: Generator) -> Inputs:
    return {"audio": random.standard_normal((1, *shape), np.float32)}


def image_inputs(shape: Shape, random: Generator) -> Inputs:
    return {"x": random.standard_normal((1, 3, *shape), np.float32)}


def every_text() -> Iterator[Shape]:
    for total in itertools.count(2):
        lengths = range(2, min(total, MOST_TOKENS) + 1)
        yield from ((total // tokens, tokens) for tokens in lengths if total % tokens == 0)


def every_clip() -> Iterator[Shape]:
    return ((samples,) for samples in itertools.count(SAMPLE_RATE // 10, 7))


def every_image() -> Iterator[Shape]:
    least = 40
    for long in itertools.count(least):
        for short in range(least, long):
            yield from ((short, long), (long, short))
        yield long, long


@dataclass(frozen=True)
class Stream:
    name: str
    num_requests: int
    draw_shape: Callable[[Generator], Shape]
    make_inputs: Callable[[Shape, Generator], Inputs]
    # Distinct shapes, smallest first, and how many of them the test of memory runs by default.
    every_shape: Callable[[], Iterator[Shape]]
    num_shapes: int
    trains: bool = False

    def shapes(self) -> list[Shape]:
        random = np.random.default_rng(0)
        return [self.draw_shape(random) for _ in range(self.num_requests)]

    def inputs(self, shape: Shape, seed: int) -> Inputs:
        """In the order of the model's arguments. A request's seed is its place in the stream."""
        return self.make_inputs(shape, np.random.default_rng([1, seed]))

    def typical_shapes(self) -> list[Shape]:
        """A small, a middling and a large one."""
        ordered = sorted(self.shapes(), key=math.prod)
        return [ordered[len(ordered) * tenths // 10] for tenths in (1, 5, 9)]

    def unseen_shapes(self, count: int) -> list[Shape]:
        seen = set(self.shapes())
        return list(itertools.islice((s for s in self.every_shape() if s not in seen), count))


TEXT = (text_inputs, every_text)
IMAGES = (image_inputs, every_image)
STREAMS = {
    stream.name: stream
    for stream in [
        Stream("minilm-stream", 200, partial(queued_sentences, 8, 28), *TEXT, 1000),
        Stream("distilbert-stream", 100, partial(queued_sentences, 4, 40), *TEXT, 300),
        Stream("wav2vec2-stream", 28, clip, audio_inputs, every_clip, 300),
        Stream("mobilenet_v2-stream", 200, partial(photo, 160, 320), *IMAGES, 10000),
        Stream("resnet50_backbone-stream", 37, partial(photo, 320, 480), *IMAGES, 1000),
        Stream(
            "bert_mini_step-stream",
            64,
            partial(sentences, 16, 18, 128),
            labelled_text_inputs,
            every_text,
            300,
            trains=True,
        ),
    ]
}

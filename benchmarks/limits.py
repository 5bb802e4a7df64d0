"""Measures what has no PyTorch side: shared embeddings, long inner loops and the cost of sampling.

python -m benchmarks.limits --measure=embedding
"""

import dataclasses
import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import optax
from absl import flags

from fewshot_jax import methods
from fewshot_jax.data import load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.data.sources import shared_format
from fewshot_jax.evaluation import evaluate
from fewshot_jax.nets import conv4
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.training import Trainer

MEASURE = flags.DEFINE_enum(
    "measure", "embedding", ["embedding", "inner_steps", "sampling"], "What to measure."
)
DATASET = flags.DEFINE_string("dataset", "mini_imagenet", "A prepared benchmark or a path.")
IMAGE_SIZE = flags.DEFINE_integer("image_size", None, "By default the dataset's own.")
INNER_STEPS = flags.DEFINE_integer("inner_steps", 50, "For inner_steps: how many MAML takes.")
FILTERS = flags.DEFINE_integer("filters", 64, "conv4's width.")
QUERIES = flags.DEFINE_integer("queries", 15, "Queries per class.")


class _EmbedsEachEpisode(methods.Composed):
    def split_embedding(self) -> None:
        return None


def _seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def _trainer(learner: methods.Composed, split: str) -> Trainer:
    dataset = load_dataset(DATASET.value, shared_format(DATASET.value).encoding.resized(IMAGE_SIZE.value))
    episodes = Episodes(dataset, split, Fixed(queries=QUERIES.value))
    return Trainer(learner, optax.adam(1e-3), episodes)


def embedding() -> None:
    learner = methods.protonet(conv4(FILTERS.value), "running")
    trainer = _trainer(learner, "test")
    variables, episodes = trainer.init(0).variables, trainer.episodes
    each = _EmbedsEachEpisode(*(getattr(learner, field.name) for field in dataclasses.fields(learner)))
    evaluate(each, variables, episodes, 18)  # This side is not charged for compiling.
    slow = 10_000 / 90 * _seconds(lambda: evaluate(each, variables, episodes, 90))
    fast = _seconds(lambda: evaluate(learner, variables, episodes, 10_000))
    print(f"10,000 episodes: {fast:.1f} s; embedding each, from 90: {slow:.0f} s; {slow / fast:.0f}x")


def inner_steps() -> None:
    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

    learner = methods.maml(conv4(FILTERS.value), "batch", steps=INNER_STEPS.value)
    trainer = dataclasses.replace(_trainer(learner, "train"), tasks_per_batch=jax.device_count())
    state = trainer.init(0)
    evaluate(learner, state.variables, trainer.episodes, 2)
    print(f"Peak after evaluating: {peak()} MiB")
    list(trainer.advance(trainer.stack([state]), [0], 0, 1))
    print(f"Peak after a second-order training step: {peak()} MiB")


def sampling() -> None:
    trainer = _trainer(methods.npmaml(conv4(FILTERS.value)), "train")
    steps = trainer.steps_per_call(1)
    [(states, _)] = trainer.advance(trainer.stack([trainer.init(0)]), [0], 0, 1)
    whole = _seconds(lambda: list(trainer.advance(states, [0], 0, steps))[-1]) / steps
    calls = trainer.batches([0], 1000, 1000 + 10 * steps)
    feed = sum(_seconds(lambda: next(calls)) for _ in range(10)) / (10 * steps)
    print(f"A step: {1e3 * whole:.1f} ms; its sampling: {1e3 * feed:.2f} ms, or {feed / whole:.1%}")


def main(argv: list[str]) -> None:
    del argv
    tune_process(4)
    {"embedding": embedding, "inner_steps": inner_steps, "sampling": sampling}[MEASURE.value]()


if __name__ == "__main__":
    run(main)

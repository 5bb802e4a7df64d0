"""Visual prompting on test pictures: each task's own prompt, beside another task's and beside copying.

python -m benchmarks.in_context.painting WORKDIR    # writes results/in-context-painting.csv
"""

import sys
from typing import Any

import jax
import numpy as np

from benchmarks.results import report
from fewshot_jax.data import load_dataset
from fewshot_jax.data.images import edits, pairs
from fewshot_jax.model import Model
from fewshot_jax.targets import Estimate
from fewshot_jax.task import Examples

_QUERIES = 200
_NEVER_TRAINED: dict[str, edits.Edit] = {"greying": lambda random, x: (x, edits.grey(random, x))}


def main(workdir: str) -> None:
    model = Model.load(workdir)
    name, learner = model.config.data.name, model.learner
    part = pairs.load(
        name, model.encoding, lambda: load_dataset(name, model.encoding), edits.EDITS | _NEVER_TRAINED
    ).split("test")
    assert part.targets is not None
    inputs, targets = (
        np.stack(np.split(each, len(part.class_names))) for each in (part.inputs, part.targets)
    )
    tasks = [each.rpartition(" ")[0] for each in part.class_names]
    trained, random = (
        [at for at, task in enumerate(tasks) if task not in _NEVER_TRAINED],
        np.random.default_rng(0),
    )

    @jax.jit
    @jax.vmap
    def paint(example: jax.Array, output: jax.Array, query: jax.Array) -> jax.Array:
        support = Examples(example[None] / 255, output[None], target=model.target)
        return learner.predict(learner.adapt(model.variables, support, jax.random.key(0)), query[None] / 255)[
            0
        ]

    rows: list[dict[str, Any]] = []
    for at, task in enumerate(tasks):
        asked = random.permutation(count := inputs.shape[1])[:_QUERIES]
        shown = (asked + random.integers(1, count, len(asked))) % count
        others = random.choice([each for each in trained if each != at], len(asked))
        queries = inputs[at, asked]
        outputs = [paint(inputs[own, shown], targets[own, shown], queries) for own in (at, others)]
        right, other, copy = (
            Estimate(1000 * np.square(np.array(each) - targets[at, asked] / 255).mean(axis=(1, 2, 3)))
            for each in (*outputs, queries / 255)
        )
        figures = {"right": right.mean, "other": other.mean, "copy": copy.mean}
        figures |= {"other_ci95": (other - right).ci95, "copy_ci95": (copy - right).ci95}
        described = {"task": task, "trained": task not in _NEVER_TRAINED, "data": name, "steps": model.step}
        rows.append(described | {"queries": len(asked)} | {key: round(x, 2) for key, x in figures.items()})
    report("in-context-painting", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

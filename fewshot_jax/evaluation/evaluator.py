"""The evaluator: any learners and checkpoints on the same episodes."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.episodes import Episodes, Take, padded_share, trim_padding
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import transduction
from fewshot_jax.evaluation.batched import batches, digest
from fewshot_jax.evaluation.embeddings import Embeddings, embedded_like
from fewshot_jax.learner import Embedding, Learner, Variables, shortfalls
from fewshot_jax.runtime.parallel import Parallel
from fewshot_jax.targets import Estimate, Scores
from fewshot_jax.task import Metrics, Task, score

logger = logging.getLogger(__name__)

# What one device gets in one call.
_MOST_TASKS = 25
_MOST_INPUT_BYTES = 2**24

_MOST_EMBEDDED_BYTES = 2**31  # Past this, each task embeds its own inputs.


Embedded = dict[tuple[Embedding, bytes], Embeddings]


def evaluate(
    learner: Learner,
    variables: Variables,
    episodes: Episodes,
    tasks: int = 1000,
    seed: int = 0,
    parallel: Parallel | None = None,
) -> Scores:
    """The scores of `learner.for_testing()` on each of the first `tasks` episodes.

    They are the `loss` and the target's metrics, such as `accuracy` from 0 to 1.
    """
    return evaluate_all([learner.for_testing()], [variables], episodes, tasks, seed, parallel)[0][0]


def evaluate_all(
    learners: Sequence[Learner],
    checkpoints: Sequence[Variables],
    episodes: Episodes,
    tasks: int,
    seed: int = 0,
    parallel: Parallel | None = None,
    embedded: Embedded | None = None,
    report: bool = False,
) -> list[list[Scores]]:
    """Scores[checkpoint][learner], sharing the inputs, the compiled program and what its learners share.

    Calls on the same split of the same data may pass one dictionary as `embedded`, to share embeddings.
    For a `report`, the scores also have the target's statistics, and `transductive`,
    which is 1 if the learner says so or if one query is found to inform another.
    """
    embedded = {} if embedded is None else embedded
    if tasks < 2:
        raise UserError(f"An interval needs at least 2 tasks, not {tasks}.")
    parallel = parallel or Parallel.create()
    rows = episodes.draw(seed, 0, tasks)
    rows = transduction.with_probes(rows) if report else rows
    used = np.union1d(rows.support.inputs, rows.query.inputs)

    by_embedding: dict[Embedding | None, dict[int, Learner]] = {}
    for index, learner in enumerate(learners):
        embedding, rest = learner.split_embedding() or (None, learner)
        like = embedding and embedded_like(embedding, checkpoints[0], episodes)
        if like is not None and len(used) * like.size * like.dtype.itemsize > _MOST_EMBEDDED_BYTES:
            embedding, rest = None, learner
        by_embedding.setdefault(embedding, {})[index] = rest

    scores: list[dict[int, Scores]] = [{} for _ in checkpoints]
    for embedding, group in by_embedding.items():
        run = functools.partial(_score, tuple(group.values()), rows, tasks, seed, parallel, report)
        if embedding is None:
            found = run(checkpoints, episodes.take_for, episodes.encoding)
        else:
            found = []
            for variables in checkpoints:
                own = learners[min(group)].embedding_variables(variables)
                table = embedded.setdefault(
                    (embedding, digest(own, repr(episodes.class_names))),
                    Embeddings(embedding, own, episodes, parallel),
                )
                table.add(used)
                found += run([variables], table.take_for, None)
        for known, new in zip(scores, found, strict=True):
            known.update(zip(group, new, strict=True))
    return [[known[index] for index in range(len(learners))] for known in scores]


def _score(
    learners: tuple[Learner, ...],
    rows: Task,
    counted: int,
    seed: int,
    parallel: Parallel,
    report: bool,
    checkpoints: Sequence[Variables],
    take_for: Callable[[Task], Take],
    encoding: Encoding | None,
) -> list[list[Scores]]:
    """The first `counted` tasks are scored. Any others are probes of transduction."""
    states = parallel.stack([(variables, 0) for variables in checkpoints])  # A learner may have no variable.
    tasks = len(rows.query.targets)
    size = _batch_size(parallel, take_for(rows), rows, min(_MOST_TASKS, math.ceil(tasks / parallel.devices)))
    order = np.argsort(padded_share(rows), kind="stable")  # Tasks of a size go together.
    results: list[Any] = []
    with tqdm(total=tasks, desc="evaluate", unit="task", leave=False, disable=None, delay=2) as progress:
        for batch in batches(order, size):
            drawn = trim_padding(jax.tree.map(lambda leaf, batch=batch: leaf[batch], rows))
            numbers = (np.full(size, seed, np.uint32), np.minimum(batch, counted).astype(np.int32))
            shared = parallel.share_out(drawn, numbers, take_for(drawn))
            results.append(_solve(learners, parallel, report, encoding, states, shared))
            jax.block_until_ready(results[-2:-1])  # Stay one batch ahead of the devices, and no more.
            progress.update(min(size, tasks - progress.n))

    def collect(*parts: jax.Array) -> np.ndarray:
        return np.concatenate(parts, dtype=np.float64)[:tasks][np.argsort(order)]

    per_learner = jax.tree.map(collect, *results)
    probed = [metrics["loss"][counted:] for metrics in per_learner]
    per_learner = jax.tree.map(lambda values: values[:counted], per_learner)
    for learner, metrics, losses in (
        zip(learners, per_learner, probed, strict=True) if tasks > counted else ()
    ):
        metrics["transductive"] = (learner.transductive | transduction.found(rows, losses))[None].astype(
            float
        )
    if diverged := max((~np.isfinite(metrics["loss"])).sum(axis=0).max() for metrics in per_learner):
        logger.warning(
            "Outputs are not finite in up to %d of %d tasks; they count as wrong.", diverged, counted
        )
    if stuck := max(
        metrics.pop("unconverged", np.zeros((1, 1))).sum(axis=0).max() for metrics in per_learner
    ):
        logger.warning("A head's solver did not converge in up to %d of %d tasks.", stuck, counted)
    if (
        dropped := np.stack(
            [metrics.pop("dropped", np.zeros_like(metrics["loss"])) for metrics in per_learner]
        ).max(axis=(0, 2))
    ).any():
        logger.warning(
            "In %d of %d tasks, up to %d demonstrations do not fit the context, and are dropped.",
            *((dropped > 0).sum(), counted, dropped.max()),
        )
    return [
        [{name: Estimate(values[:, index]) for name, values in metrics.items()} for metrics in per_learner]
        for index in range(len(checkpoints))
    ]


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _solve(
    learners: tuple[Learner, ...],
    parallel: Parallel,
    report: bool,
    encoding: Encoding | None,
    checkpoints: Any,
    batch: Any,
) -> Any:
    """For each learner, its metrics [tasks, checkpoints]. The compiler merges what learners share."""

    def solve_one(learner: Learner, variables: Variables, task: Task, key: jax.Array) -> Metrics:
        if not report:
            return learner.solve(variables, task, key)
        adapted = learner.adapt(variables, task.support, key)
        outputs = learner.predict(adapted, task.query.inputs, task.query.mask)
        return (
            score(outputs, task.query)
            | task.query.target.statistics(outputs, task.query)
            | shortfalls(adapted)
        )

    def on_device(checkpoints: Any, batch: Any) -> list[Metrics]:
        def solve(task: Task, numbers: tuple[jax.Array, jax.Array]) -> list[Metrics]:
            task, key = (
                encoding.floats(task) if encoding else task,
                jax.random.fold_in(jax.random.key(numbers[0]), numbers[1]),
            )
            return parallel.map(
                lambda variables, _: [solve_one(one, variables, task, key) for one in learners], *checkpoints
            )

        return parallel.gather(parallel.map(solve, *batch))

    return parallel.on_each_device(on_device)(checkpoints, batch)


def _batch_size(parallel: Parallel, take: Take, rows: Task, most: int) -> int:
    """How many of these tasks go into one call."""
    examples = rows.support.targets.shape[1] + rows.query.targets.shape[1]
    fitting = _MOST_INPUT_BYTES // (examples * take(np.ravel(rows.support.inputs)[:1]).nbytes)
    return parallel.devices * max(1, min(most, fitting))

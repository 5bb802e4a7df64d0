"""Finds out whether one query informs another, with three more tasks for the evaluator's own program.

They share a support set. The first has copies of one query, the second of another, and the third of both.
If each query is answered on its own, the third's loss is the weighted mean of the others'.
"""

import dataclasses

import jax
import numpy as np

from fewshot_jax.task import Task

_TOLERANCE = 1e-3


def with_probes(rows: Task) -> Task:
    """Drawn episodes, followed by the three that are made of the last."""
    task = jax.tree.map(lambda leaf: leaf[-1], rows)
    query, (count, leading) = task.query, _shares(rows)
    places = np.arange(len(query.targets))
    probes = []
    for source in (0 * places, 0 * places + count - 1, np.where(places < leading, 0, count - 1)):
        copies = dataclasses.replace(query, inputs=query.inputs[source], targets=query.targets[source])
        probes.append(Task(task.support, copies))
    return jax.tree.map(lambda stacked, *more: np.concatenate([stacked, more]), rows, *probes)


def found(rows: Task, losses: np.ndarray) -> np.ndarray:
    """The probes' losses [3, checkpoints] -> bool [checkpoints]."""
    count, leading = _shares(rows)
    expected = (leading * losses[0] + (count - leading) * losses[1]) / count
    return np.isfinite(losses[2]) & ~np.isclose(losses[2], expected, _TOLERANCE, _TOLERANCE / 100)


def _shares(rows: Task) -> tuple[int, int]:
    """The last task's number of queries, and how many of the third probe's are copies of the first."""
    count = rows.query.targets.shape[1] if rows.query.mask is None else int(rows.query.mask[-1].sum())
    return count, count // 2

"""Regression datasets: inputs and real targets, grouped by task."""

from numpy.typing import ArrayLike

from fewshot_jax.data.dataset import Dataset
from fewshot_jax.data.vectors.rows import Rows


def from_tasks(
    inputs: ArrayLike,
    targets: ArrayLike,
    tasks: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    name: str = "arrays",
) -> Dataset:
    """Makes a regression dataset, standardised on its training tasks.

    Args:
        inputs: [rows], [rows, features], or signals [rows, length, channels].
        targets: [rows] or [rows, outputs].
        tasks: Which task each row belongs to, as numbers or strings.
        splits: "train", "val" or "test" for each row. By default the tasks are split by their names.
        name: What messages and results call the data.
    """
    return Rows.of(name, inputs, targets=targets, groups=tasks, splits=splits).dataset()

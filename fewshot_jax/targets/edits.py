"""Targets that are pictures."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.targets.base import Estimate, Metrics, Predict, Scores, Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fewshot_jax.task import Examples, Task


@dataclasses.dataclass(frozen=True)
class Edits(Target):
    """Targets are uint8 pictures of the inputs' shape. Outputs are such pictures from 0 to 1."""

    kind, headline, title, plotted_tasks = "edited pictures", "mse", "MSE", 10
    survives_transforms = False
    formats: ClassVar = {"mse": ".4g", "ci95": ".2g"}

    def losses(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.square(outputs - targets / 255).mean(axis=(1, 2, 3))

    def metrics(self, outputs: jax.Array, examples: Examples) -> Metrics:
        return {}

    def merit(self, scores: Scores) -> float:
        return -scores["loss"].mean

    def per_task(self, scores: Scores) -> Estimate:
        return scores["loss"]

    def details(self, scores: Scores) -> dict[str, float | None]:
        return {}

    def as_vectors(self, examples: Examples) -> jax.Array:
        return examples.targets.reshape(len(examples.targets), -1) / 255

    def made_up(self, count: int, ways: int) -> tuple[np.ndarray, None]:
        return np.zeros((count, 1, 1, 1), np.uint8), None

    def plot(self, tasks: Task, predict: Predict, to_units: Callable[[Any], Any]) -> Figure:
        """A column for each task: its first demonstration, and its first query."""
        from matplotlib.figure import Figure

        rows = {
            "example": tasks.support.inputs,
            "its output": tasks.support.targets / 255,
            "query": tasks.query.inputs,
            **predict(tasks, np.asarray(tasks.query.inputs)),
            "truth": tasks.query.targets / 255,
        }
        figure = Figure(figsize=(1.1 * len(tasks.query.inputs), 1.1 * len(rows)), layout="constrained")
        grid = figure.subplots(len(rows), len(tasks.query.inputs), subplot_kw={"xticks": [], "yticks": []})
        for (label, pictures), line in zip(rows.items(), grid, strict=True):
            line[0].set_ylabel(label)
            for axes, own in zip(line, np.clip(pictures, 0, 1), strict=True):
                axes.imshow(own[0].squeeze(), "gray", vmin=0, vmax=1)
        return figure

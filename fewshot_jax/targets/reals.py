"""Regression: real targets, and outputs that are values or distributions of them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.targets.base import Estimate, Metrics, Outputs, Predict, Scores, Target
from fewshot_jax.targets.mixture import COVERED, Mixture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fewshot_jax.task import Examples, Task


@dataclasses.dataclass(frozen=True)
class Reals(Target):
    """Targets are float [n, outputs]. Outputs have that shape too, or are a `Mixture`.

    Attributes:
        mean, scale: What standardised the data's own values. All outputs share one scale, so that a squared
            error converts back exactly.
    """

    kind, preset, headline, title = "real values", "sinusoid", "mse", "MSE"
    formats: ClassVar = {"mse": ".4g", "ci95": ".2g", "nll": ".3f", "coverage": ".1f"}
    mean: Sequence[float] = (0.0,)
    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """The one that standardises these values [n, outputs]."""
        return cls(values.mean(axis=0), float(np.sqrt(values.var(axis=0).mean())) or 1.0)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The data's own values [n, outputs] -> targets."""
        return ((values - self.mean) / self.scale).astype(np.float32)

    def losses(self, outputs: Outputs, targets: jax.Array) -> jax.Array:
        if isinstance(outputs, Mixture):
            return -outputs.log_density(targets)
        return jnp.square(outputs - targets).mean(axis=-1)

    def metrics(self, outputs: Outputs, examples: Examples) -> Metrics:
        if not isinstance(outputs, Mixture):
            return {}
        return {
            "mse": self.losses(outputs.mean, examples.targets).mean(where=examples.mask),
            "coverage": outputs.covers(examples.targets).mean(where=examples.kept[:, None]),
        }

    def merit(self, scores: Scores) -> float:
        return -scores["loss"].mean

    def per_task(self, scores: Scores) -> Estimate:
        return Estimate(self.scale**2 * scores.get("mse", scores["loss"]).per_task)

    def details(self, scores: Scores) -> dict[str, float | None]:
        if "coverage" not in scores:
            return {"nll": None, "coverage": None}
        nll = scores["loss"].mean + len(self.mean) * math.log(self.scale)
        return {"nll": nll, "coverage": 100 * scores["coverage"].mean}

    def as_vectors(self, examples: Examples) -> jax.Array:
        return examples.targets

    def made_up(self, count: int, ways: int) -> tuple[np.ndarray, None]:
        return np.sin(np.arange(count * len(self.mean))).reshape(count, -1), None

    def plot(self, tasks: Task, predict: Predict, to_units: Callable[[Any], Any]) -> Figure:
        """The first output: over the input if there is only one, and otherwise against the true value."""
        from matplotlib.figure import Figure

        def x(values: Any) -> np.ndarray:
            return to_units(np.asarray(values))[..., 0]

        def y(values: Any) -> np.ndarray:
            return np.asarray(values)[..., 0] * self.scale + self.mean[0]

        inputs, truth = np.asarray(tasks.query.inputs), y(tasks.query.targets)
        if is_curve := inputs.shape[2:] == (1,):
            seen = np.concatenate([tasks.support.inputs, inputs], axis=1)
            inputs = np.linspace(seen.min(axis=1), seen.max(axis=1), 200, axis=1)
        stages = predict(tasks, inputs)
        figure = Figure(figsize=(3.4 * len(truth), 3.2), layout="constrained")
        for index, axes in enumerate(figure.subplots(1, len(truth), squeeze=False)[0]):
            along = x(inputs)[index] if is_curve else truth[index]
            for (label, stacked), colour, line in zip(
                stages.items(), ("C0", "C1"), ("-", "--"), strict=False
            ):
                outputs = jax.tree.map(lambda leaf, index=index: leaf[index], stacked)
                if isinstance(outputs, Mixture):
                    draw = axes.fill_between if is_curve else axes.vlines
                    draw(
                        along,
                        *y(outputs.interval()),
                        color=colour,
                        alpha=0.2,
                        label=f"{COVERED:.0%} interval",
                    )
                    outputs = outputs.mean
                axes.plot(along, y(outputs), line if is_curve else ".", color=colour, label=label)
            if is_curve:
                axes.plot(x(tasks.query.inputs)[index], truth[index], ".", color="0.6", label="queries")
                axes.plot(
                    x(tasks.support.inputs)[index], y(tasks.support.targets)[index], "k^", label="support"
                )
                axes.set(xlabel="input", ylabel="target")
            else:
                axes.axline((along[0], along[0]), slope=1, color="0.6", linewidth=1)
                axes.set(xlabel="true value", ylabel="prediction")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
        return figure

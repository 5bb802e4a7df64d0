"""The contract of a target."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np

from fewshot_jax.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fewshot_jax.task import Examples, Task

Metrics = dict[str, jax.Array]
Outputs = Any  # Logits [n, ways], real values [n, outputs], or a `Mixture` of those.


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """One value per task. Subtracting two estimates from the same episodes gives the paired difference."""

    per_task: np.ndarray

    @property
    def mean(self) -> float:
        """Over the tasks."""
        return float(self.per_task.mean())

    @property
    def ci95(self) -> float:
        """Half the width of the mean's 95% interval."""
        return float(1.96 * self.per_task.std(ddof=1) / math.sqrt(len(self.per_task)))

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.per_task - other.per_task)


Scores = dict[str, Estimate]
# (stacked tasks, their inputs to answer) -> the outputs, under a name for each stage of adaptation
Predict = Callable[["Task", np.ndarray], Mapping[str, Outputs]]


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """A kind of target. A new kind of task is a subclass, and a head that accepts it."""

    kind: ClassVar[str]  # Its name in records and messages.
    preset: ClassVar[str] = ""  # The configs' preset that suits it.
    survives_transforms: ClassVar[bool] = True  # Whether it still holds for an augmented input.
    plotted_tasks: ClassVar[int] = 3
    headline: ClassVar[str]  # The figure that results lead with.
    title: ClassVar[str]  # That figure's heading in reports.
    formats: ClassVar[Mapping[str, str]]  # How reports print each figure.

    @abc.abstractmethod
    def losses(self, outputs: Outputs, targets: jax.Array) -> jax.Array:
        """Each example's loss, [n]."""

    @abc.abstractmethod
    def metrics(self, outputs: Outputs, examples: Examples) -> Metrics:
        """One task's scalar scores besides the loss. Training logs them."""

    def statistics(self, outputs: Outputs, examples: Examples) -> Metrics:
        """Arrays that add up over tasks, for figures that are no mean of scores."""
        return {}

    @abc.abstractmethod
    def merit(self, scores: Scores) -> float:
        """The checkpoint with the most is the best."""

    @abc.abstractmethod
    def per_task(self, scores: Scores) -> Estimate:
        """The headline figure of each task, in the units that results use."""

    @abc.abstractmethod
    def details(self, scores: Scores) -> dict[str, float | None]:
        """The other figures. None stands for one that these outputs do not give."""

    def figures(self, scores: Scores) -> dict[str, float | None]:
        """The headline figure, its `ci95`, and the details."""
        headline = self.per_task(scores)
        return {self.headline: headline.mean, "ci95": headline.ci95} | self.details(scores)

    def error(self, figure: Any) -> Any:
        """How far a headline figure is from perfect. The function is its own inverse."""
        return figure

    def rounded(self, figures: Mapping[str, float | None]) -> dict[str, float | None]:
        """As tables store them."""
        return dict(figures)

    def summary(self, figures: Mapping[str, Any]) -> str:
        """The headline figure with its interval, for one line of text."""
        return f"{self.title} {figures[self.headline]:.4g} ± {figures['ci95']:.2g}"

    @abc.abstractmethod
    def as_vectors(self, examples: Examples) -> jax.Array:
        """[n, width]: what a linear map's outputs should be."""

    def as_context(self, examples: Examples) -> jax.Array:
        """[n, width]: what the targets tell a network that reads the support set."""
        return self.as_vectors(examples)

    def present(self, support: Examples) -> jax.Array | None:
        """bool [ways]: the logits that this support set allows, or None to rule out nothing."""
        return None

    @abc.abstractmethod
    def made_up(self, count: int, ways: int) -> tuple[np.ndarray, int | None]:
        """Any fixed targets of `count` examples, with their `Examples.ways`."""

    def plot(self, tasks: Task, predict: Predict, to_units: Callable[[Any], Any]) -> Figure | None:
        """A picture of the predictions for some stacked tasks. `to_units` undoes the inputs' encoding."""
        return None

    def record(self) -> dict[str, Any]:
        """As JSON values."""
        return {"kind": self.kind} | dataclasses.asdict(self)


def require_kind(target: Target, accepted: tuple[type[Target], ...], who: str) -> None:
    """Raises the reason if the target is of none of the `accepted` kinds."""
    if not isinstance(target, accepted):
        kinds = " or ".join(each.kind for each in accepted)
        raise UserError(f"{who} needs {kinds}, and not {target.kind}.")

"""Classification: one label for each example, and logits for outputs."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fewshot_jax.targets.base import Estimate, Metrics, Scores, Target
from fewshot_jax.targets.reliability import Reliability, confidence_bins

if TYPE_CHECKING:
    from fewshot_jax.task import Examples

ABSENT_LOGIT = -1e30  # For a label that no example has. Finite, so that padding's loss can be zeroed.
_DIGITS = {"accuracy": 2, "ci95": 2, "nll": 4, "ece": 4}


@dataclasses.dataclass(frozen=True)
class Categorical(Target):
    """Targets are int [n]: each one's place among its outputs, which are logits."""

    headline, title = "accuracy", "Accuracy, %"
    formats: ClassVar = {"accuracy": ".2f", "ci95": ".2f", "nll": ".3f", "ece": ".3f"}

    def losses(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def metrics(self, outputs: jax.Array, examples: Examples) -> Metrics:
        hits = (outputs.argmax(axis=-1) == examples.targets) & jnp.isfinite(outputs).all(axis=-1)
        return {"accuracy": hits.mean(where=examples.mask)}

    def statistics(self, outputs: jax.Array, examples: Examples) -> Metrics:
        return {"bins": confidence_bins(outputs, examples.targets, examples.kept)}

    def merit(self, scores: Scores) -> float:
        return scores["accuracy"].mean

    def per_task(self, scores: Scores) -> Estimate:
        return Estimate(100 * scores["accuracy"].per_task)

    def details(self, scores: Scores) -> dict[str, float | None]:
        ece = Reliability.pooled(scores["bins"].per_task).ece if "bins" in scores else None
        return {"nll": scores["loss"].mean, "ece": ece}

    def error(self, figure: Any) -> Any:
        return 100 - figure

    def rounded(self, figures: Mapping[str, float | None]) -> dict[str, float | None]:
        return {name: value and round(value, _DIGITS[name]) for name, value in figures.items()}

    def summary(self, figures: Mapping[str, Any]) -> str:
        return f"{figures['accuracy']:.2f} ± {figures['ci95']:.2f}%"


@dataclasses.dataclass(frozen=True)
class Classes(Categorical):
    """Targets are int [n], from 0 to below the examples' `ways`. Outputs are logits [n, ways]."""

    kind = "classes"

    def as_vectors(self, examples: Examples) -> jax.Array:
        return examples.membership.astype(examples.inputs.dtype)

    def as_context(self, examples: Examples) -> jax.Array:
        return self.as_vectors(examples)[:, :0]  # Each episode numbers its classes anew.

    def present(self, support: Examples) -> jax.Array | None:
        return None if support.mask is None else support.present

    def made_up(self, count: int, ways: int) -> tuple[np.ndarray, int]:
        return np.arange(count, dtype=np.int32) * ways // count, ways

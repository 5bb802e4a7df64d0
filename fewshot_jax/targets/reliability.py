"""How well confidence matches accuracy."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

BINS = 15
_LEGEND_ROWS = 24


def confidence_bins(logits: jax.Array, labels: jax.Array, kept: jax.Array) -> jax.Array:
    """[n, ways], [n], bool [n] -> [3, BINS]: the fields of one task's `Reliability`."""
    finite = jnp.isfinite(logits).all(axis=-1)
    confidence = jnp.where(finite, jax.nn.softmax(logits).max(axis=-1), 1)
    hits = finite & (logits.argmax(axis=-1) == labels)
    index = jnp.minimum(jnp.int32(confidence * BINS), BINS - 1)
    values = jnp.stack([jnp.ones_like(confidence), confidence, hits]) * kept
    return jnp.zeros((3, BINS), values.dtype).at[:, index].add(values)


class Reliability(NamedTuple):
    """Sums over the queries in each of equally wide bins of confidence."""

    queries: np.ndarray
    confidence: np.ndarray
    hits: np.ndarray

    @classmethod
    def pooled(cls, per_task: np.ndarray) -> Self:
        return cls(*per_task.sum(axis=0))

    @property
    def mean_confidence(self) -> float:
        return float(self.confidence.sum() / self.queries.sum())

    @property
    def ece(self) -> float:
        """The expected calibration error: |accuracy - confidence| in each bin, weighted by its queries."""
        return float(np.abs(self.hits - self.confidence).sum() / self.queries.sum())


def plot_reliability(curves: Mapping[str, Reliability], path: Path) -> None:
    """Draws accuracy against confidence as a PNG. A dot's area shows its bin's share of the queries."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 5))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    for name, curve in curves.items():
        queries, confidence, hits = (sums[curve.queries > 0] for sums in curve)
        label = f"{name} (ECE {curve.ece:.3f})".replace("$", r"\$")
        [line] = axes.plot(confidence / queries, hits / queries, linewidth=1, label=label)
        axes.scatter(
            confidence / queries, hits / queries, 300 * queries / queries.sum(), color=line.get_color()
        )
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.03), ylim=(0, 1.03), aspect="equal")
    columns = 1 + (len(curves) - 1) // _LEGEND_ROWS
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), fontsize="small", frameon=False, ncols=columns)
    figure.savefig(path, format="png", dpi=120, bbox_inches="tight", metadata={"Software": "fewshot-jax"})

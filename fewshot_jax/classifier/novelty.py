"""How far an input lies from every class, and how far is too far."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

KEPT = 0.95  # The share of normal inputs that a threshold is meant to pass.

_ENOUGH_SCORES = 40  # From so many on, their own quantile is better than a fitted one.
_MOST_JUDGED = 2000
_SHORTEST = 1e-12
# The quantile of a Weibull variable's log, in standard deviations from its mean.
_WEIBULL = (np.euler_gamma + math.log(-math.log(1 - KEPT))) * math.sqrt(6) / math.pi


class Space(NamedTuple):
    """Where features are compared: as directions or, given `ranges`, with each column scaled by its own."""

    lowest: np.ndarray | None = None  # [d]
    ranges: np.ndarray | None = None  # [d]

    @classmethod
    def of_columns(cls, features: np.ndarray) -> Self:
        ranges = np.ptp(features, axis=0)
        return cls(features.min(axis=0), np.where(ranges > 0, ranges, ranges.max() or 1))

    def place[Array: (np.ndarray, jax.Array)](self, features: Array) -> Array:
        """[n, d] -> points [n, d]"""
        return self.settle(features if self.ranges is None else (features - self.lowest) / self.ranges)

    def settle[Array: (np.ndarray, jax.Array)](self, means: Array) -> Array:
        """Means of points as points: that of directions is a direction."""
        if self.ranges is not None:
            return means
        return means / ((means * means).sum(axis=1, keepdims=True) + _SHORTEST) ** 0.5


def distances[Array: (np.ndarray, jax.Array)](points: Array, others: Array) -> Array:
    """Half the squared distances [n, m]. Between directions, that is 1 less their cosine."""
    squares = (points * points).sum(axis=1, keepdims=True) + (others * others).sum(axis=1)
    return (squares / 2 - points @ others.T).clip(0)


class Novelty(NamedTuple):
    """The distance to the nearest class mean."""

    means: np.ndarray  # [ways, d]
    threshold: np.ndarray  # []

    @classmethod
    def of(cls, space: Space, points: np.ndarray, membership: np.ndarray) -> Self:
        """Sets the threshold by the examples' own novelty, each as if it had been left out."""
        counts = membership.sum(axis=0, dtype=points.dtype)
        totals = np.stack([points[members].sum(axis=0) for members in membership.T])
        means = space.settle(totals / counts[:, None])
        judged = np.flatnonzero(membership[:, counts > 1].any(axis=1))
        rows = judged if len(judged) > 2 else np.arange(len(points))
        rows = rows[:: -(-len(rows) // _MOST_JUDGED)]

        apart, (row, own) = distances(points[rows], means), membership[rows].nonzero()
        without = space.settle((totals[own] - points[rows[row]]) / (counts[own, None] - 1).clip(1))
        apart[row, own] = np.where(counts[own] > 1, np.square(points[rows[row]] - without).sum(1) / 2, np.inf)
        scores = apart.min(axis=1)
        # A class's only example is an outsider to the rest. A typical one sets the threshold then.
        limit = threshold(scores) if len(judged) > 2 else np.median(scores)
        return cls(means, np.array(limit, np.float32))

    def __call__(self, points: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return distances(points, jnp.asarray(self.means)).min(axis=1)


def threshold(scores: np.ndarray) -> float:
    """What the `KEPT` share of scores like these stay below. Distances follow a Weibull law well."""
    logs = np.log(scores[scores > 0], dtype=float)
    if not 2 <= len(logs) < _ENOUGH_SCORES:
        return float(np.quantile(scores, KEPT, method="higher"))
    return math.exp(logs.mean() + _WEIBULL * logs.std(ddof=1) * math.sqrt(1 + 1 / len(logs)))

"""How far an input lies from every class, and how far is too far."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import stdtrit

KEPT = 0.95  # The share of normal inputs that a threshold is meant to pass.

_ENOUGH_SCORES = 40  # From so many on, their own quantile is better than a fitted one.
_MOST_JUDGED = 2000
_SHORTEST = 1e-12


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
        if self.lowest is None or self.ranges is None:
            return self.settle(features)
        return (features - self.lowest) / self.ranges

    def settle[Array: (np.ndarray, jax.Array)](self, means: Array) -> Array:
        """Means of points as points: that of directions is a direction."""
        if self.ranges is not None:
            return means
        return means / ((means * means).sum(axis=1, keepdims=True) + _SHORTEST) ** 0.5

    def weights_without(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[rows, d]: how many times as much each squared column would count, had that row set no range."""
        if self.ranges is None:
            return np.ones_like(points[rows])
        (low, next_low), (next_high, high) = (ordered := np.sort(points, axis=0))[:2], ordered[-2:]
        own = points[rows]
        shares = np.where(own == high, next_high, high) - np.where(own == low, next_low, low)
        return np.square(1 / np.where(shares > 0, shares, self.ranges.max() / self.ranges))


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

        sample, weights = points[rows], space.weights_without(points, rows)
        apart = (weights * sample * sample).sum(1, keepdims=True) + weights @ np.square(means.T)
        apart = (apart / 2 - (weights * sample) @ means.T).clip(0)
        row, own = membership[rows].nonzero()
        without = space.settle((totals[own] - sample[row]) / (counts[own, None] - 1).clip(1))
        from_own = (weights[row] * np.square(sample[row] - without)).sum(axis=1) / 2
        apart[row, own] = np.where(counts[own] > 1, from_own, np.inf)
        scores = apart.min(axis=1)
        # A class's only example is an outsider to the rest. A typical one sets the threshold then.
        limit = threshold(scores) if len(judged) > 2 else np.median(scores)
        return cls(means, np.array(limit, np.float32))

    def __call__(self, points: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return distances(points, jnp.asarray(self.means)).min(axis=1)


def threshold(scores: np.ndarray) -> float:
    """What the `KEPT` share of new scores stay below. The cube root of a squared distance is near normal."""
    if (count := len(scores)) >= _ENOUGH_SCORES:
        return float(np.quantile(scores, KEPT, method="weibull"))
    roots = np.cbrt(scores, dtype=float)
    return float(roots.mean() + stdtrit(count - 1, KEPT) * roots.std(ddof=1) * math.sqrt(1 + 1 / count)) ** 3

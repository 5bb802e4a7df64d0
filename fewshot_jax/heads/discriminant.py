"""Linear discriminant analysis: the nearest class mean, after whitening by the support set's covariance.

The covariance is that of the whole support set, which exists even at one shot.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.prototypes import class_means, unit
from fewshot_jax.task import Examples

_LEAST_VARIANCE = 1e-8


class Boundaries(NamedTuple):
    centre: jax.Array  # [d]
    kernel: jax.Array  # [ways, d]
    bias: jax.Array  # [ways]

    def __call__(self, features: jax.Array) -> jax.Array:
        return (features - self.centre) @ self.kernel.T + self.bias


@dataclasses.dataclass(frozen=True)
class ShrinkageLDA(Head):
    """On features of unit length, with the covariance `I + whitening * S / trace(S)`.

    The mean of few examples is noisy, and so seems further from every query than it is. That expected excess
    is subtracted from each squared distance, or else classes with more examples would win.
    """

    name = "lda"
    whitening: float = 30.0

    def fit(self, weights: Any, support: Examples) -> Boundaries:
        support = support.with_inputs(unit(support.inputs))
        centre, rows = deviations(support.inputs, support.kept)
        variance = jnp.square(rows).sum() + _LEAST_VARIANCE
        means = class_means(support) - centre
        whiten = _inverse(rows, self.whitening / variance)
        kernel = whiten(means)

        counts = support.membership.sum(axis=0)
        residuals = jnp.where(support.kept[:, None], support.inputs - centre - means[support.targets], 0)
        noise = (whiten(residuals) * residuals).sum() / jnp.maximum(counts.sum() - support.present.sum(), 1)
        return Boundaries(centre, kernel, (noise / jnp.maximum(counts, 1) - (kernel * means).sum(axis=1)) / 2)

    def apply(self, fitted: Boundaries, features: jax.Array) -> jax.Array:
        return fitted(unit(features))


@dataclasses.dataclass(frozen=True)
class LearnedLDA(Head):
    """FiT's head (Shysheya et al., 2023), with the covariance `a * S + b * I`. Steps adapt `a` and `b`."""

    name = "learned_lda"

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        return {"log_weights": jnp.zeros(2, support.inputs.dtype)}

    def fit(self, weights: Any, support: Examples) -> Boundaries:
        a, b = jnp.exp(weights["log_weights"])
        centre, rows = deviations(support.inputs, support.kept)
        means = class_means(support) - centre
        kernel = _inverse(rows, a / b)(means) / b
        return Boundaries(centre, kernel, -(kernel * means).sum(axis=1) / 2)

    def apply(self, fitted: Boundaries, features: jax.Array) -> jax.Array:
        return fitted(features)


def deviations(features: jax.Array, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean of the `kept` features, and rows R [n, d] for which R'R is their covariance S."""
    kept, count = kept[:, None], jnp.maximum(kept.sum(dtype=features.dtype), 1)
    centre = features.sum(axis=0, where=kept) / count
    return centre, jnp.where(kept, features - centre, 0) / jnp.sqrt(count)


def _inverse(rows: jax.Array, weight: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Multiplies by the inverse of `I + weight * R'R`. With few rows, it does so by Woodbury's identity."""
    if len(rows) > (width := rows.shape[1]):
        direct = jax.scipy.linalg.cho_factor(jnp.eye(width, dtype=rows.dtype) + weight * rows.T @ rows)
        return lambda vectors: jax.scipy.linalg.cho_solve(direct, vectors.T).T
    factor = jax.scipy.linalg.cho_factor(jnp.eye(len(rows), dtype=rows.dtype) + weight * rows @ rows.T)
    return lambda vectors: vectors - weight * jax.scipy.linalg.cho_solve(factor, rows @ vectors.T).T @ rows

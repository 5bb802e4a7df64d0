"""Heads that give each class a shape of its own: a subspace or a covariance."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.discriminant import deviations
from fewshot_jax.heads.prototypes import class_means, distances, unit
from fewshot_jax.task import Examples, Outputs, Task


class Ellipsoids(NamedTuple):
    """For each class, the matrix I + R'R / ridge, where R [its examples, d] are some rows.

    One factorisation in the examples serves all classes, and none in the features is needed.
    """

    centres: jax.Array  # [ways, d]
    axes: jax.Array  # [n, d]: a class's matrix has the inverse I - V'V, with its own rows V of these
    membership: jax.Array  # [n, ways]
    log_determinants: jax.Array  # [ways]

    @classmethod
    def of(cls, centres: jax.Array, rows: jax.Array, support: Examples, ridge: Any = 1) -> Ellipsoids:
        membership = support.membership.astype(rows.dtype)
        rows = jnp.where(support.kept[:, None], rows, 0) / jnp.sqrt(ridge)
        gram = (rows @ rows.T) * (membership @ membership.T)
        factor = jnp.linalg.cholesky(jnp.eye(len(rows), dtype=rows.dtype) + gram)
        axes = solve_triangular(factor, rows, lower=True)
        return cls(centres, axes, membership, 2 * jnp.log(jnp.diag(factor)) @ membership)

    def squared_distances(self, features: jax.Array) -> jax.Array:
        """[m, d] -> [m, ways], in Mahalanobis's sense."""
        along = features @ self.axes.T - (self.axes * (self.membership @ self.centres)).sum(axis=1)
        return distances(features, self.centres, squared=True) - jnp.square(along) @ self.membership


@dataclasses.dataclass(frozen=True)
class Subspaces(Head):
    """DSN's head (Simon et al., 2020): the distance to the affine span of each class's examples.

    A slight ridge stands in for the singular value decomposition, whose derivative fails at repeated values.

    Attributes:
        separation: The weight in training of the overlap between different classes' subspaces.
    """

    name = "subspace"
    separation: float = 0.03

    def fit(self, weights: Any, support: Examples) -> Ellipsoids:
        means = class_means(support)
        rows = support.inputs - means[support.targets]
        spread = jnp.square(rows).sum(axis=1).mean(where=support.kept)
        return Ellipsoids.of(means, rows, support, jnp.finfo(rows.dtype).eps ** 0.5 * (spread + 1e-3))

    def apply(self, fitted: Ellipsoids, features: jax.Array) -> jax.Array:
        return -fitted.squared_distances(features)

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        _, axes, membership, _ = self.fit(weights, features.support)
        overlap = jnp.square(axes @ axes.T) * (1 - membership @ membership.T)
        return super().objective(weights, features, outputs, key) + self.separation * overlap.sum()


class _Predictive(NamedTuple):
    prior: Any
    shapes: Ellipsoids
    counts: jax.Array  # [ways]


@dataclasses.dataclass(frozen=True)
class BayesianQDA(Head):
    """MetaQDA's head (Zhang et al., 2021): each class's Student t under a normal-inverse-Wishart prior.

    Features are centred and scaled to unit length first. The prior's scatter is the inverse of W'W.

    Attributes:
        learned: Whether training learns the centre and the prior. Otherwise they stay at their start: zero
            means, a scatter of I, the weight of 0.1 examples, and as many degrees of freedom as features.
        balanced: Weigh the examples so that all classes count alike. Otherwise, with many features, the
            narrower density of a larger class outweighs any distance.
    """

    name = "qda"
    learned: bool = False
    balanced: bool = True

    def init(self, key: jax.Array, support: Examples) -> Any:
        if not self.learned:
            return {}
        size, zero = support.inputs.shape[-1], jnp.zeros((), support.inputs.dtype)
        shapes = {"centre": (size,), "mean": (size,), "mixing": (size, size), "logs": (3,)}
        return {name: jnp.broadcast_to(zero, shape) for name, shape in shapes.items()}

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        return params if self.learned else {}

    def fit(self, weights: Any, support: Examples) -> _Predictive:
        support = support.with_inputs(self.whiten(weights, support.inputs))
        sizes, means = support.membership.sum(axis=0, dtype=support.inputs.dtype), class_means(support)
        counts = jnp.full_like(sizes, sizes.mean(where=support.present)) if self.balanced else sizes
        weight = self.strengths(weights)[0]
        kept_prior = (weight / (weight + counts))[:, None]
        # These rows' scatter is the examples' own plus the term for their mean's distance from the prior's.
        rows = support.inputs - ((1 - jnp.sqrt(kept_prior)) * means)[support.targets]
        rows *= jnp.sqrt(counts / jnp.maximum(sizes, 1))[support.targets, None]
        return _Predictive(weights, Ellipsoids.of((1 - kept_prior) * means, rows, support), counts)

    def apply(self, fitted: _Predictive, features: jax.Array) -> jax.Array:
        """Log densities, less a term that all classes share."""
        (prior, shapes, counts), size = fitted, features.shape[-1]
        weight, freedom = (strength + counts for strength in self.strengths(prior))
        narrowing = weight / (weight + 1)
        squares = jnp.maximum(shapes.squared_distances(self.whiten(prior, features)), 0)
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2) + size / 2 * jnp.log(narrowing)
        return constant - (shapes.log_determinants + (freedom + size) * jnp.log1p(narrowing * squares)) / 2

    def strengths(self, prior: Any) -> tuple[Any, Any]:
        """How many examples the prior's mean is worth, and the degrees of freedom of its Student t."""
        return (0.1 * jnp.exp(prior["logs"][0]), jnp.exp(prior["logs"][1])) if prior else (0.1, 1.0)

    def whiten(self, prior: Any, features: jax.Array) -> jax.Array:
        """Coordinates in which the prior has a mean of 0 and a scatter of I."""
        if not prior:
            return unit(features)
        shrink = 1 / math.sqrt(features.shape[-1])  # So that one learning rate suits any number of features.
        centred = unit(features - prior["centre"]) - shrink * prior["mean"]
        return jnp.exp(prior["logs"][2]) * (centred + shrink * centred @ prior["mixing"])


@dataclasses.dataclass(frozen=True)
class Mahalanobis(Head):
    """Simple CNAPS's head (Bateni et al., 2020): the nearest mean under each class's own covariance.

    That is I, plus the class's covariance and the whole support set's in the ratio of its examples to 1.
    """

    name = "mahalanobis"
    fit_cost = 10

    def fit(self, weights: Any, support: Examples) -> tuple[jax.Array, jax.Array]:
        """The means, and for each class a V with V'V the inverse covariance or, if V is wide, I less that."""

        def root(members: jax.Array) -> jax.Array:
            share, overall = 1 / (members.sum() + 1), _sample_deviations(support.inputs, support.kept)
            own = _sample_deviations(support.inputs, members)
            rows = jnp.concatenate([jnp.sqrt(1 - share) * own, jnp.sqrt(share) * overall]).astype(own.dtype)
            is_wide, identity = len(rows) < rows.shape[1], jnp.eye(min(rows.shape), dtype=rows.dtype)
            factor = jnp.linalg.cholesky(identity + (rows @ rows.T if is_wide else rows.T @ rows))
            return solve_triangular(factor, rows if is_wide else identity, lower=True)

        return class_means(support), jax.lax.map(root, support.membership.T, batch_size=8)

    def apply(self, fitted: tuple[jax.Array, jax.Array], features: jax.Array) -> jax.Array:
        means, roots = fitted
        squares = jnp.square(jnp.einsum("ckd,mcd->mck", roots, features[:, None] - means)).sum(axis=-1)
        is_wide = roots.shape[1] < roots.shape[2]
        return squares - distances(features, means, squared=True) if is_wide else -squares


def _sample_deviations(features: jax.Array, members: jax.Array) -> jax.Array:
    """Rows R for which R'R is the members' unbiased covariance, or 0 if there are fewer than two."""
    count = members.sum(dtype=features.dtype)
    return deviations(features, members)[1] * jnp.sqrt(count / jnp.maximum(count - 1, 1))

"""Ridge regression and Gaussian processes: heads that solve one system in the support set's Gram matrix."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from fewshot_jax.heads.base import Tuned
from fewshot_jax.heads.prototypes import distances, unit
from fewshot_jax.targets import ABSENT_LOGIT, Classes, Reals
from fewshot_jax.targets.mixture import Mixture
from fewshot_jax.task import Examples, Outputs, Task, score

LEAST_NOISE = 1e-3  # A smaller variance would let a float32 factorisation fail.


class Posterior(NamedTuple):
    """A Gaussian process with a zero mean, after seeing targets. Padding has no part in it."""

    factor: jax.Array  # [n, n]: the Cholesky factor of the Gram matrix plus noise
    targets: jax.Array  # [n, outputs]
    coefficients: jax.Array  # [n, outputs]
    kept: jax.Array  # bool [n]

    @classmethod
    def of(cls, gram: jax.Array, noise: jax.Array, targets: jax.Array, kept: jax.Array) -> Posterior:
        system = jnp.where(kept[:, None] & kept, gram, 0) + jnp.diag(jnp.where(kept, noise, 1))
        factor, targets = jnp.linalg.cholesky(system), jnp.where(kept[:, None], targets, 0)
        return cls(factor, targets, cho_solve((factor, True), targets), kept)

    def explained(self, cross: jax.Array) -> jax.Array:
        """By how much the variance falls [m], given covariances [m, n] with the seen inputs."""
        return jnp.square(solve_triangular(self.factor, (cross * self.kept).T, lower=True)).sum(axis=0)

    def negative_log_evidence(self) -> jax.Array:
        """[outputs]: the negative log marginal likelihood, for each example."""
        total = (self.targets * self.coefficients).sum(axis=0) / 2 + jnp.log(jnp.diag(self.factor)).sum()
        return total / self.kept.sum() + math.log(2 * math.pi) / 2


def radial(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.exp(-distances(first, second, squared=True) / 2)


@dataclasses.dataclass(frozen=True)
class Ridge(Tuned):
    """R2D2's head (Bertinetto et al., 2019): ridge regression on real or one-hot targets."""

    name = "ridge"
    targets = (Classes, Reals)
    tuned = ("ridge", "scale")
    ridge: float = 1.0
    scale: float = 1.0

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        features, targets = support.inputs, support.target.as_vectors(support)
        gram = features @ features.T
        # Rounding could make the Gram matrix of many like features indefinite by this much.
        ridge = jnp.maximum(weights["ridge"], jnp.finfo(gram.dtype).eps * jnp.diag(gram) @ support.kept)
        return weights["scale"] * features.T @ Posterior.of(gram, ridge, targets, support.kept).coefficients

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        return features @ fitted


class _Process(NamedTuple):
    weights: Any
    seen: Examples
    posterior: Posterior


@dataclasses.dataclass(frozen=True)
class GaussianProcess(Tuned):
    """Deep kernel transfer (Patacchiola et al., 2020), trained on the whole task's marginal likelihood.

    Classes get a cosine kernel and targets of 1 and -1, and real targets a radial kernel. `scale` turns
    the means into logits. It is learned on the queries, and teaches the kernel nothing.
    """

    name = "gp"
    targets = (Classes, Reals)
    tuned = ("variance", "noise", "scale")
    variance: float = 1.0
    noise: float = 0.1
    scale: float = 5.0

    def fit(self, weights: Any, support: Examples) -> _Process:
        likelihood = _LIKELIHOODS[type(support.target)]
        gram = weights["variance"] * likelihood.kernel(support.inputs, support.inputs)
        noise = weights["noise"] + LEAST_NOISE
        return _Process(
            weights, support, Posterior.of(gram, noise, likelihood.targets(support), support.kept)
        )

    def apply(self, fitted: _Process, features: jax.Array) -> Outputs:
        likelihood = _LIKELIHOODS[type(fitted.seen.target)]
        return likelihood.outputs(
            fitted, fitted.weights["variance"] * likelihood.kernel(features, fitted.seen.inputs)
        )

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        evidence = self.fit(weights, features.pooled()).posterior.negative_log_evidence()
        return _LIKELIHOODS[type(features.support.target)].loss(evidence, weights, features, outputs)


class _RealLikelihood:
    kernel = staticmethod(radial)

    def targets(self, support: Examples) -> jax.Array:
        return support.targets

    def outputs(self, fitted: _Process, cross: jax.Array) -> Outputs:
        weights, _, posterior = fitted
        mean = (cross @ posterior.coefficients)[None]
        unexplained = jnp.maximum(weights["variance"] - posterior.explained(cross), 0)
        deviation = jnp.sqrt(unexplained + weights["noise"] + LEAST_NOISE)
        return Mixture(mean, jnp.broadcast_to(deviation[:, None], mean.shape))

    def loss(self, evidence: jax.Array, weights: Any, features: Task, outputs: Outputs) -> jax.Array:
        return evidence.mean()


class _ClassLikelihood:
    def kernel(self, first: jax.Array, second: jax.Array) -> jax.Array:
        return unit(first) @ unit(second).T

    def targets(self, support: Examples) -> jax.Array:
        return 2 * support.target.as_vectors(support) - 1

    def outputs(self, fitted: _Process, cross: jax.Array) -> Outputs:
        return fitted.weights["scale"] * (cross @ fitted.posterior.coefficients)

    def loss(self, evidence: jax.Array, weights: Any, features: Task, outputs: Outputs) -> jax.Array:
        present = features.support.present
        means = jax.lax.stop_gradient(jnp.where(present, outputs, 0) / weights["scale"])
        logits = jnp.where(present, weights["scale"] * means, ABSENT_LOGIT)
        return evidence.mean(where=present) + score(logits, features.query)["loss"]


_LIKELIHOODS: dict[type, _RealLikelihood | _ClassLikelihood] = {
    Reals: _RealLikelihood(),
    Classes: _ClassLikelihood(),
}

"""MetaOptNet's head (Lee et al., 2019): the multiclass support vector machine of Crammer and Singer."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fewshot_jax.heads.base import Tuned
from fewshot_jax.learner import Solved
from fewshot_jax.task import Examples

_MOST_ITERATIONS = 2000
_MOST_BACKWARD_ITERATIONS = 50
_ACCEPTED_GAP = 1e-2
_RELAXATION = 1.8


@dataclasses.dataclass(frozen=True)
class SVM(Tuned):
    """Minimises `c` times the summed hinge loss plus half the kernel's squared norm, through its dual.

    A general solver of quadratic programs would factor a matrix with a row for each example and class,
    which rules out large support sets. The one below factors only the Gram matrix.
    """

    name = "svm"
    positive = ("c",)
    fit_cost = 100
    tuned = ("scale",)
    c: float = 0.1
    scale: float = 1.0

    def fit(self, weights: Any, support: Examples) -> Solved:
        features = jnp.where(support.kept[:, None], support.inputs, 0)
        gram, labels = self.c * features @ features.T, support.membership.astype(features.dtype)
        # A trace of ridge makes the solution unique when examples repeat.
        typical = 1 + stop_gradient(jnp.trace(gram)) / support.kept.sum()
        gram += jnp.finfo(gram.dtype).eps ** 0.75 * typical * jnp.eye(len(gram))
        shares, converged = _solve(stop_gradient(gram), labels, support.kept[:, None] & support.present)
        dual = _differentiable(gram, labels, shares)
        return Solved(weights["scale"] * self.c * features.T @ dual, converged)

    def apply(self, fitted: Solved, features: jax.Array) -> jax.Array:
        return features @ fitted.solution


def _solve(gram: jax.Array, labels: jax.Array, allowed: jax.Array) -> Solved:
    """The rows P [n, ways] on the simplex that minimise tr(A' gram A) / 2 - tr(A' labels), A = labels - P.

    Douglas-Rachford splitting solves for the quadratic exactly at each step, so the large eigenvalue that
    features with a common mean give does not slow it.
    """
    kept, one = allowed.any(axis=1), jnp.ones((), gram.dtype)
    spread = jnp.maximum(jnp.diag(gram).mean(where=kept) - gram.mean(where=jnp.outer(kept, kept)), 0)
    # Any positive stiffness converges. This one is quick for both small and large features.
    stiffness = spread + 2 * jnp.sqrt(spread) + 1e-3
    inverse, tolerance = jnp.linalg.inv(gram / stiffness + jnp.eye(len(gram))), jnp.finfo(one).eps ** 0.75

    def step(carry: Any) -> Any:
        point, _, _, count = carry
        shares = _onto_simplex(jnp.where(allowed, point, point.min(axis=1, keepdims=True) - 1)) * allowed
        gap = labels - inverse @ (labels / stiffness + labels - 2 * shares + point) - shares
        return point + _RELAXATION * gap, shares, jnp.abs(gap).max() * jnp.maximum(stiffness, 1), count + 1

    def is_unfinished(carry: Any) -> jax.Array:
        return (carry[2] > 10 * tolerance) & (carry[3] < _MOST_ITERATIONS)

    _, shares, gap, _ = jax.lax.while_loop(is_unfinished, step, (labels, labels, one, 0))
    return Solved(shares, gap <= _ACCEPTED_GAP)


def _onto_simplex(rows: jax.Array) -> jax.Array:
    """Raises each row's threshold by Newton's method. Optax sorts, which is slow on a CPU."""

    def raised(levels: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        above = rows >= (level := levels[1])
        total, count = rows.sum(axis=1, keepdims=True, where=above), above.sum(axis=1, keepdims=True)
        return level, jnp.maximum(level, (total - 1) / count)

    lowest = rows.max(axis=1, keepdims=True) - 1
    level, _ = jax.lax.while_loop(
        lambda levels: (levels[1] > levels[0]).any(), raised, raised((lowest, lowest))
    )
    return jnp.maximum(rows - level, 0)


def _differentiable(gram: jax.Array, labels: jax.Array, shares: jax.Array) -> jax.Array:
    """A, with the derivative that the optimality conditions give it: no share that is zero moves."""
    free, dual = shares > 0, labels - shares

    def along_face(change: jax.Array) -> jax.Array:
        change = jnp.where(free, change, 0)
        mean = change.sum(axis=1, keepdims=True) / jnp.maximum(free.sum(axis=1, keepdims=True), 1)
        return jnp.where(free, change - mean, 0)

    def curvature(change: jax.Array) -> jax.Array:
        on_face = along_face(change)
        return along_face(stop_gradient(gram) @ on_face) + change - on_face

    solve = functools.partial(
        jax.scipy.sparse.linalg.cg, tol=jnp.finfo(gram.dtype).eps ** 0.6, maxiter=_MOST_BACKWARD_ITERATIONS
    )
    return dual - along_face(solve(curvature, along_face((gram - stop_gradient(gram)) @ dual))[0])

"""Logistic regression on features of unit length (Tian et al., 2020)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.linear import Linear, Weights
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.learner import Solved
from fewshot_jax.targets import ABSENT_LOGIT
from fewshot_jax.task import Examples

_MOST_ITERATIONS = 100
_TOLERANCE = 1e-4  # of the mean loss's gradient


@dataclasses.dataclass(frozen=True)
class Logistic(Head):
    """Minimises `c` times the summed cross-entropy plus half the kernel's squared norm, by L-BFGS.

    Every class weighs the same, however many examples it has. No gradient passes through the solution.
    """

    name = "logistic"
    positive = ("c",)
    c: float = 10.0

    def fit(self, weights: Any, support: Examples) -> Solved:
        assert support.ways is not None
        features, solver = unit(jax.lax.stop_gradient(support.inputs)), optax.lbfgs()
        shares = (
            support.membership @ (1 / jnp.maximum(support.membership.sum(axis=0), 1)) / support.present.sum()
        )

        def loss(weights: Weights) -> jax.Array:
            logits = jnp.where(support.present, Linear().apply(weights, features), ABSENT_LOGIT)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, support.targets)
            penalty = jnp.square(weights["kernel"]).sum() / (2 * self.c)
            return losses @ shares + penalty / support.kept.sum()

        def step(carry: tuple[Weights, Any]) -> tuple[Weights, Any]:
            weights, state = carry
            value, gradient = optax.value_and_grad_from_state(loss)(weights, state=state)
            changes, state = solver.update(
                gradient, state, weights, value=value, grad=gradient, value_fn=loss
            )
            return optax.tree.add(weights, changes), state

        def is_unfinished(carry: tuple[Weights, Any]) -> jax.Array:
            count, gradient = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < _MOST_ITERATIONS) & (optax.tree.norm(gradient) > _TOLERANCE))

        kernel = jnp.zeros((features.shape[1], support.ways), features.dtype)
        start = {"kernel": kernel, "bias": kernel[0]}
        found, state = jax.lax.while_loop(is_unfinished, step, (start, solver.init(start)))
        return Solved(found, optax.tree.norm(optax.tree.get(state, "grad")) <= 10 * _TOLERANCE)

    def apply(self, fitted: Solved, features: jax.Array) -> jax.Array:
        return Linear().apply(fitted.solution, unit(features))

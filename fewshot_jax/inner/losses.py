"""What an inner loop minimises."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from fewshot_jax.heads.prototypes import class_means, distances
from fewshot_jax.task import Examples, score

# (the support set as features [n, d], the head's outputs for it) -> a scalar
InnerLoss = Callable[[Examples, jax.Array], jax.Array]


def prediction_error(support: Examples, outputs: jax.Array) -> jax.Array:
    """Cross-entropy in classification, squared error in regression."""
    return score(outputs, support)["loss"]


@dataclasses.dataclass(frozen=True)
class Repulsion:
    """NP-MAML's Eq. 12: the negative distance between support features and prototypes.

    Attributes:
        squared: Whether distances are squared.
        average: Take the mean over pairs, not their sum divided by the shots.
        stop_gradient: Treat the prototypes as constants.
        from_means: Measure from each class's mean, not from each example.
        own_class: Count an example's distance to its own prototype too.
    """

    squared: bool = False
    average: bool = True
    stop_gradient: bool = True
    from_means: bool = False
    own_class: bool = False

    def __call__(self, support: Examples, outputs: jax.Array) -> jax.Array:
        means, present = class_means(support), support.present
        prototypes = jax.lax.stop_gradient(means) if self.stop_gradient else means
        if self.from_means:
            points, membership = means, jnp.diag(present)
        else:
            points, membership = support.inputs, support.membership
        pairs = membership.any(axis=1, keepdims=True) & present
        if not self.own_class:
            pairs &= ~membership
        total = distances(points, prototypes, self.squared).sum(where=pairs)
        shots = support.kept.sum() / present.sum()
        return -total / jnp.maximum(pairs.sum() if self.average else shots, 1)

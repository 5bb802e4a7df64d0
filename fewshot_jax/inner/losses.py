"""What an inner loop minimises."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.heads.prototypes import class_means, distances, unit
from fewshot_jax.task import Examples, score

# (the support set as features [n, d], the head's outputs for it) -> a scalar
InnerLoss = Callable[[Examples, jax.Array], jax.Array]


def prediction_error(support: Examples, outputs: jax.Array) -> jax.Array:
    """The target's own loss, such as cross-entropy or squared error."""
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


def pair_similarity(support: Examples, outputs: jax.Array) -> jax.Array:
    """SetFit's loss (Tunstall et al., 2022) on every pair: cosines should be 1 within a class, and else 0."""
    features, same = unit(support.inputs), support.targets[:, None] == support.targets
    errors = jnp.square(features @ features.T - same)
    pairs = support.kept[:, None] & support.kept & ~jnp.eye(len(same), dtype=bool)
    within, between = (
        errors.sum(where=each) / jnp.maximum(each.sum(), 1) for each in (pairs & same, pairs & ~same)
    )
    return within + between


class LearnedLoss(abc.ABC):
    """An inner loss with meta-learned parameters."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any: ...

    @abc.abstractmethod
    def bind(self, params: Any) -> InnerLoss: ...


@dataclasses.dataclass(frozen=True)
class ExampleWeights(LearnedLoss):
    """`prediction_error`, with each example weighted by a meta-learned function of its own loss.

    The function has one hidden layer and starts flat (after Shu et al., 2019). A task's weights average 1,
    so that they cannot stand in for a larger step.

    Attributes:
        floor: No example weighs less than this share of another.
    """

    floor: float = 0
    units: int = 16

    def __post_init__(self) -> None:
        if not 0 <= self.floor <= 1:
            raise UserError(f"The floor of the weights is {self.floor}, but must be from 0 to 1.")

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        kernel, bias = jax.random.normal(key, (2, self.units))
        return {"kernel": kernel, "bias": bias, "output": jnp.zeros_like(bias)}

    def weigh(self, params: Any, losses: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        hidden = jnp.tanh(jnp.log1p(losses)[:, None] * params["kernel"] + params["bias"])
        weights = self.floor + (1 - self.floor) * jax.nn.sigmoid(hidden @ params["output"])
        return weights / weights.mean(where=mask)

    def bind(self, params: Any) -> InnerLoss:
        def weighted_error(support: Examples, outputs: jax.Array) -> jax.Array:
            losses = support.target.losses(outputs, support.targets)
            weights = self.weigh(params, jax.lax.stop_gradient(losses), support.mask)
            return (weights * losses).mean(where=support.mask)

        return weighted_error

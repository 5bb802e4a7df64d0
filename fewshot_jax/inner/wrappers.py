"""Inner updates that are built around other ones."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Step, Update
from fewshot_jax.nets.weights import Weights, overlay, select

_NORMS = ("*/scale", "*/shift")


@dataclasses.dataclass(frozen=True)
class _Around(Update):
    """Lets `update` take its step, and then corrects the result."""

    update: Update

    def own_params(self, weights: Weights) -> Any:
        raise NotImplementedError

    def correct(self, params: Any, weights: Weights, step: Step) -> Weights:
        raise NotImplementedError

    def init(self, key: jax.Array, weights: Weights) -> Weights:
        return {"update": self.update.init(key, weights), "own": self.own_params(weights)}

    def start(self, params: Any, weights: Weights) -> Any:
        return self.update.start(params["update"], weights)

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        weights, state = self.update(params["update"], state, weights, gradient, step)
        return self.correct(params["own"], weights, step), state


@dataclasses.dataclass(frozen=True)
class Bounded(_Around):
    """Pulls the weights back into a ball around their start, whose radius is meta-learned.

    The norm is Euclidean over all adapting weights together. The radius learns only while it binds.
    """

    radius: float

    def __post_init__(self) -> None:
        if not self.radius > 0:
            raise UserError(f"The radius is {self.radius}, but must be above 0.")

    def own_params(self, weights: Weights) -> jax.Array:
        return jnp.array(math.log(self.radius), jax.tree.leaves(weights)[0].dtype)

    def correct(self, params: jax.Array, weights: Weights, step: Step) -> Weights:
        moved = optax.tree.sub(weights, step.start)
        # No root of the distance is taken inside the ball, since it has no derivative at 0.
        squared_ratio = optax.tree.vdot(moved, moved) * jnp.exp(-2 * params)
        return optax.tree.add_scale(step.start, jax.lax.rsqrt(jnp.maximum(squared_ratio, 1)), moved)


@dataclasses.dataclass(frozen=True)
class PerStepNorms(_Around):
    """Gives each of the first `steps` steps its own meta-learned offsets to the norms' scales and shifts."""

    steps: int

    def own_params(self, weights: Weights) -> Weights:
        norms = select(weights, _NORMS)
        return jax.tree.map(lambda leaf: jnp.zeros((self.steps, *leaf.shape), leaf.dtype), norms)

    def correct(self, params: Weights, weights: Weights, step: Step) -> Weights:
        offsets = jax.tree.map(lambda leaf: leaf.at[step.number].get(mode="fill", fill_value=0), params)
        return overlay(optax.tree.add(select(weights, _NORMS), offsets), weights)


class Share(NamedTuple):
    """An update for the weights that match `patterns`, from step `first` until before step `stop`."""

    patterns: tuple[str, ...]
    update: Update
    first: int = 0
    stop: int = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Shared(Update):
    """Different updates for different weights or steps. Where shares overlap, the last one counts."""

    shares: tuple[Share, ...]

    def init(self, key: jax.Array, weights: Weights) -> Weights:
        return {
            str(index): share.update.init(jax.random.fold_in(key, index), select(weights, share.patterns))
            for index, share in enumerate(self.shares)
        }

    def start(self, params: Any, weights: Weights) -> list[Any]:
        return [
            share.update.start(params.get(str(index), {}), select(weights, share.patterns))
            for index, share in enumerate(self.shares)
        ]

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        result, states = weights, []
        for index, share in enumerate(self.shares):
            own, slope, start = (select(tree, share.patterns) for tree in (weights, gradient, step.start))
            own_step = Step(jnp.maximum(step.number - share.first, 0), step.loss, start)
            moved = share.update(params.get(str(index), {}), state[index], own, slope, own_step)
            due = (share.first <= step.number) & (step.number < share.stop)
            own, own_state = optax.tree.where(due, moved, (select(result, share.patterns), state[index]))
            result = overlay(own, result)
            states.append(own_state)
        return result, states

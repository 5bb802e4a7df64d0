"""HyperDistill: one vector-Jacobian product stands in for backpropagation through all earlier steps."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Descent, Hyper, InnerLoop, MetaGradient, Pose, Problem, Sizes
from fewshot_jax.inner.meta_gradients import differentiated_as
from fewshot_jax.learner import Report
from fewshot_jax.weights import Weights

_FIT_MEMORY = 0.9  # What a new fit of the scale keeps of the earlier ones.


class _Distilled(NamedTuple):
    point: Weights  # The decaying mean of the weights before each step.
    query_slope: Weights
    last: Hyper
    total: Hyper


@dataclasses.dataclass(frozen=True)
class HyperDistill(MetaGradient):
    """Trains the update and the inner loss at a cost that is linear in the steps (Lee et al., 2022).

    After each step, the queries' gradient is pulled back through one step taken at a decaying mean of
    the earlier weights. The paper applies each such estimate at once and trains the start by Reptile;
    here a task's estimates are averaged, and the network gets the first-order meta-gradient.

    Attributes:
        refit_every: Outer steps between fits of the estimates' scale; 0 keeps it at 1. A fit compares
            the last step's estimate with backpropagation along the straight line from start to end.
    """

    decay: float = 0.99
    refit_every: int = 50

    def __post_init__(self) -> None:
        if not 0 <= self.decay < 1:
            raise UserError(f"The decay is {self.decay}, but must be at least 0 and below 1.")

    def init(self, sizes: Sizes) -> Any:
        if not sizes.update + sizes.loss:
            raise UserError("HyperDistill trains an update or an inner loss, and these learn nothing.")
        if sizes.carried:
            raise UserError("HyperDistill steps from a mean of weights, so the update cannot keep a state.")
        return {"outer_steps": jnp.zeros(()), "fit": jnp.zeros(2)}

    def loss(
        self, loop: InnerLoop, pose: Pose, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        (problem, score), (fixed, fixed_score) = pose(params), pose(stop_gradient(params))

        def distil(so_far: _Distilled, index: jax.Array, before: Weights, after: Weights) -> _Distilled:
            horizon = (1 - self.decay ** (index + 1)) / (1 - self.decay)
            point: Any = optax.incremental_update(before, so_far.point, 1 / horizon)
            slope = jax.grad(lambda weights: fixed_score(Descent(weights))["loss"])(after)
            last = optax.tree.scale(horizon, _pull_back(loop, fixed, point, index, slope)[1])
            return _Distilled(point, slope, last, optax.tree.add(so_far.total, last))

        zeros = optax.tree.zeros_like(fixed.hyper)
        descent = loop.run(fixed, False, distil, _Distilled(fixed.start, fixed.start, zeros, zeros))

        done, fit = jnp.round(state["outer_steps"]), state["fit"]
        if self.refit_every:
            due = done % self.refit_every == 0
            fit = jax.lax.cond(due, lambda: _FIT_MEMORY * fit + _compare(loop, fixed, descent), lambda: fit)
        agreement, size = state["fit"]
        scale = jnp.where(size > 0, agreement / jnp.where(size > 0, size, 1), 1)

        metrics = score(Descent(differentiated_as(descent.weights, problem.start)))
        indirect = scale / loop.steps * optax.tree.vdot(descent.folded.total, problem.hyper)
        loss = differentiated_as(metrics["loss"], metrics["loss"] + indirect)
        return loss, Report(metrics, {"outer_steps": done + 1, "fit": fit})


def _pull_back(loop: InnerLoop, problem: Problem, point: Weights, index: Any, slope: Weights) -> Any:
    """The gradients, for the weights and for `problem.hyper`, of `slope` times one step from `point`."""

    def step(weights: Weights, hyper: Hyper) -> Weights:
        return loop.step(problem.with_hyper(hyper), weights, loop.update.start(hyper.update, weights), index)[
            0
        ]

    return jax.vjp(step, point, problem.hyper)[1](slope)


def _compare(loop: InnerLoop, problem: Problem, descent: Descent) -> jax.Array:
    """The two sums of a least-squares fit of the straight line's gradient to the last estimate."""

    def back(carry: tuple[Weights, Hyper], index: jax.Array) -> tuple[Any, None]:
        point: Any = optax.incremental_update(descent.weights, problem.start, index / loop.steps)
        slope, part = _pull_back(loop, problem, point, index, carry[0])
        return (slope, optax.tree.add(carry[1], part)), None

    last, first = descent.folded.last, (descent.folded.query_slope, optax.tree.zeros_like(problem.hyper))
    (_, along_line), _ = jax.lax.scan(back, first, jnp.arange(loop.steps), reverse=True)
    return jnp.stack([optax.tree.vdot(last, along_line), optax.tree.vdot(last, last)])

"""HyperDistill: one vector-Jacobian product stands in for backpropagation through all the steps."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Descent, Hyper, InnerLoop, InnerProblem, MetaGradient, Problem, Sizes
from fewshot_jax.inner.meta_gradients import differentiated_as
from fewshot_jax.learner import Report
from fewshot_jax.nets.weights import Weights

_FIT_MEMORY = 0.9  # What a new fit of the scale keeps of the earlier ones.


@dataclasses.dataclass(frozen=True)
class HyperDistill(MetaGradient):
    """Trains the update and the inner loss through one step, taken at a decaying mean of the weights on
    the way (Lee et al., 2022). Memory does not grow with the steps.

    The paper applies such an estimate after every inner step, and trains the start by Reptile. Here
    meta-parameters change only between tasks, by the estimate for the last step, and the network gets the
    first-order meta-gradient.

    Attributes:
        decay: How much of a step's effect outlasts the next step.
        refit_every: Outer steps between fits of the estimate's scale; 0 keeps it at 1. A fit compares the
            estimate with backpropagation along the straight line from the start to the end.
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
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        def horizon(steps: Any) -> Any:
            return (1 - self.decay**steps) / (1 - self.decay)

        def average(mean: Weights, index: jax.Array, before: Weights, after: Weights) -> Any:
            return optax.incremental_update(before, mean, 1 / horizon(index + 1))

        def distilled(hyper: Hyper) -> Weights:
            return optax.tree.scale(horizon(loop.steps), _step(loop, fixed, mean, hyper, loop.steps - 1))

        def compare() -> jax.Array:
            """The two sums of a least-squares fit of the straight line's gradient to the estimate."""
            fixed_score = inner_problem(stop_gradient(params))[1]
            slope = jax.grad(lambda weights: fixed_score(Descent(weights))["loss"])(end)
            [estimate] = jax.vjp(distilled, fixed.hyper)[1](slope)
            along_line = _back_along_line(loop, fixed, end, slope)
            return jnp.stack([optax.tree.vdot(estimate, along_line), optax.tree.vdot(estimate, estimate)])

        problem, score = inner_problem(params)
        fixed = stop_gradient(problem)
        end, _, mean = loop.run(fixed, False, average, fixed.start)
        agreement, size = state["fit"]
        scale = jnp.where(size > 0, agreement / jnp.where(size > 0, size, 1), 1)
        carrier = optax.tree.add_scale(problem.start, scale, distilled(problem.hyper))
        metrics = score(Descent(differentiated_as(end, carrier)))

        done, fit = jnp.round(state["outer_steps"]), state["fit"]
        if self.refit_every:
            fit = jax.lax.cond(
                done % self.refit_every == 0, lambda: _FIT_MEMORY * fit + compare(), lambda: fit
            )
        return metrics["loss"], Report(metrics, {"outer_steps": done + 1, "fit": fit})


def _step(loop: InnerLoop, problem: Problem, weights: Weights, hyper: Hyper, index: Any) -> Weights:
    return loop.step(problem.with_hyper(hyper), weights, loop.update.start(hyper.update, weights), index)[0]


def _back_along_line(loop: InnerLoop, problem: Problem, end: Weights, slope: Weights) -> Hyper:
    """The gradient for `problem.hyper`, had the weights moved to `end` at a steady pace."""

    def back(carry: tuple[Weights, Hyper], index: jax.Array) -> tuple[Any, None]:
        point = optax.incremental_update(end, problem.start, index / loop.steps)
        pull_back = jax.vjp(
            lambda weights, hyper: _step(loop, problem, weights, hyper, index), point, problem.hyper
        )[1]
        earlier, part = pull_back(carry[0])
        return (earlier, optax.tree.add(carry[1], part)), None

    last = (slope, optax.tree.zeros_like(problem.hyper))
    return jax.lax.scan(back, last, jnp.arange(loop.steps), reverse=True)[0][1]

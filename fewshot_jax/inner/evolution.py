"""Meta-gradients that are estimated from random perturbations."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Descent, InnerLoop, InnerProblem, MetaGradient, Sizes
from fewshot_jax.inner.meta_gradients import differentiated_as
from fewshot_jax.learner import Report
from fewshot_jax.nets.weights import noise_like, random_signs
from fewshot_jax.task import Metrics


@dataclasses.dataclass(frozen=True)
class EvolutionStrategies(MetaGradient):
    """Compares whole adaptations from opposite perturbations of all meta-learned parameters (Song et al.,
    2020). Its variance grows with their number, so it suits small networks."""

    perturbs_params = True
    pairs: int = 8
    sigma: float = 0.01

    def __post_init__(self) -> None:
        if not (self.pairs > 0 and self.sigma > 0):
            raise UserError("Evolution strategies need pairs and a sigma above 0.")

    def loss(
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        def solve(params: Any) -> Metrics:
            problem, score = inner_problem(params)
            return score(loop.run(problem))

        fixed = stop_gradient(params)
        gradient, metrics = self.estimate(
            solve, fixed, lambda i: noise_like(jax.random.fold_in(key, i), fixed)
        )
        return differentiated_as(metrics["loss"], optax.tree.vdot(gradient, params)), Report(metrics, state)

    def estimate(
        self, solve: Callable[[Any], Metrics], params: Any, direction: Callable[[jax.Array], Any]
    ) -> tuple[Any, Metrics]:
        """The gradient of `solve`'s loss along each pair's `direction`, and the mean of its metrics."""

        def add_trial(gradient: Any, trial: jax.Array) -> tuple[Any, Metrics]:
            noise, sign = direction(trial), jnp.array([1, -1])
            both = jax.lax.map(lambda s: solve(optax.tree.add_scale(params, s * self.sigma, noise)), sign)
            slope = (both["loss"][0] - both["loss"][1]) / (2 * self.sigma)
            return optax.tree.add_scale(gradient, slope / self.pairs, noise), both

        gradient, metrics = jax.lax.scan(add_trial, optax.tree.zeros_like(params), jnp.arange(self.pairs))
        return gradient, jax.tree.map(jnp.mean, metrics)


@dataclasses.dataclass(frozen=True)
class EvoGrad(MetaGradient):
    """Trains an inner loss without second derivatives (Bohdal et al., 2021).

    After the steps, two perturbed copies of the weights are averaged, each by how low its inner loss is,
    and the queries' loss is differentiated through those two shares. All else is first order.
    """

    sigma: float = 0.001
    temperature: float = 0.05

    def init(self, sizes: Sizes) -> Any:
        if not sizes.loss:
            raise UserError("EvoGrad trains an inner loss, and this one learns nothing: use ExampleWeights.")
        return {}

    def loss(
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        problem, score = inner_problem(params)
        weights = loop.run(problem, second_order=False).weights
        fixed, context = stop_gradient((weights, problem.context))
        offsets = [
            optax.tree.scale(self.sigma, noise_like(own, fixed, random_signs))
            for own in jax.random.split(key)
        ]
        losses = [
            problem.loss(optax.tree.add(fixed, offset), problem.hyper.loss, context, loop.steps)[0]
            for offset in offsets
        ]
        for share, offset in zip(jax.nn.softmax(-jnp.stack(losses) / self.temperature), offsets, strict=True):
            weights = optax.tree.add_scale(weights, share, offset)
        metrics = score(Descent(weights))
        return metrics["loss"], Report(metrics, state)

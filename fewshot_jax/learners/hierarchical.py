"""Meta-NIW (Kim & Hospedales, 2024): each task's backbone is a draw from a meta-learned distribution."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient
from jax.scipy.special import digamma

from fewshot_jax import inner
from fewshot_jax.errors import UserError, require_positive
from fewshot_jax.inner.loop import Descent, Hyper, Problem
from fewshot_jax.learner import Report, Variables
from fewshot_jax.learners.adaptation import Adaptation, Adapted
from fewshot_jax.learners.composed import Composed
from fewshot_jax.nets.weights import select
from fewshot_jax.task import Examples, Task

PRIOR = "prior"


@dataclasses.dataclass(frozen=True)
class Langevin(inner.SGD):
    """A gradient step on one flat vector, with the noise that makes it sample. Its parameter is a key."""

    def __call__(self, params: Any, state: Any, weights: Any, gradient: Any, step: inner.Step) -> Any:
        noise = jax.random.normal(jax.random.fold_in(params, step.number), weights.shape, weights.dtype)
        return weights - self.rate * gradient + math.sqrt(2 * self.rate) * noise, state


def task_posterior(
    variance: jax.Array, shift: jax.Array, precision: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean and variance of N(0, `variance`) times a likelihood with the peak `shift` and `precision`."""
    remaining = variance / (1 + precision * variance)
    return remaining * precision * shift, remaining


def divergence(mean: jax.Array, log_variance: jax.Array) -> jax.Array:
    """The KL divergence of a diagonal Gaussian from the standard normal."""
    return (jnp.square(mean) + jnp.expm1(log_variance) - log_variance).sum() / 2


@dataclasses.dataclass(frozen=True)
class Hierarchical(Composed):
    """A normal-inverse-Wishart prior over the weights that adapt, with a diagonal scale.

    In training, the steps are a Langevin chain on the queries' loss, which gives each task's posterior. In
    testing they fit a Gaussian to the support set, and the answer averages some draws from it.

    Attributes:
        variance: The prior's scale over its count, at the start.
        burn_in, chain_rate: How many of the chain's first draws are dropped, and its step.
        least_variance: A floor under the variance of the other draws.
    """

    variance: float = 1e-5
    burn_in: int = 2
    chain_rate: float = 1e-5
    least_variance: float = 1e-3
    samples: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "variance", "chain_rate", "least_variance", "samples")
        if self.burn_in < 0:
            raise UserError("burn_in cannot be negative.")

    def init(self, key: jax.Array, task: Task) -> Variables:
        variables = super().init(key, task)
        zeros = 0 * ravel_pytree(select(variables["params"], self.adapts))[0]
        variables["params"] |= {PRIOR: {"log_variance": zeros, "log_count": zeros[0]}}
        return variables

    def predict(self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        def predict_one(adapted: Adapted) -> jax.Array:
            return Composed.predict(self, adapted, inputs, mask)

        if not self.steps:
            return predict_one(adapted)
        return jax.nn.logsumexp(jax.nn.log_softmax(jax.lax.map(predict_one, adapted)), 0, 1 / self.samples)

    def _adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        if not self.steps:
            return super()._adapt(variables, support, key)
        problem = (adaptation := Adaptation(self, variables, support, key)).problem
        (start, unravel), (variance, count) = ravel_pytree(problem.start), self._prior(variables)
        deviation = jnp.sqrt(variance * count / (count + len(start) + 2))

        def draw(belief: Any, number: Any) -> Any:
            noise = jax.random.normal(jax.random.fold_in(key, number), start.shape, start.dtype)
            return unravel(start + deviation * (belief["mean"] + jnp.exp(belief["log_variance"] / 2) * noise))

        def free_energy(belief: Any, hyper: Any, context: Any, index: Any) -> tuple[jax.Array, None]:
            error = problem.loss(draw(belief, index), hyper, context, index)[0]
            return support.kept.sum() * error + divergence(**belief), None

        prior = {"mean": 0 * start, "log_variance": 0 * start}
        belief = self.inner.run(Problem(prior, problem.hyper, problem.context, free_energy), False).weights
        numbers = self.steps + jnp.arange(self.samples)
        return jax.lax.map(lambda number: adaptation.finish(Descent(draw(belief, number)))[0], numbers)

    def _meta_loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        if self.steps <= self.burn_in:
            raise UserError(f"The chain has {self.steps} steps: make it longer than burn_in, {self.burn_in}.")
        chain_key, draw_key, key = jax.random.split(key, 3)
        queries, adaptation = task.query.kept.sum(), Adaptation(self, variables, task.support, key)
        (start, unravel), (variance, count) = ravel_pytree(adaptation.problem.start), self._prior(variables)
        fixed_variables, fixed_task = stop_gradient((variables, task))
        fixed = Adaptation(self, fixed_variables, fixed_task.support, key)
        origin: Any = stop_gradient(start)

        def error(weights: Any, *_: Any) -> tuple[jax.Array, None]:
            return queries * fixed.score(fixed_task.query, Descent(unravel(weights)))["loss"], None

        def add_moments(sums: jax.Array, index: jax.Array, before: Any, after: Any) -> jax.Array:
            return sums + (index >= self.burn_in) * jnp.stack([after - origin, jnp.square(after - origin)])

        chain = inner.InnerLoop(self.steps, Langevin(self.chain_rate))
        sums = chain.run(
            Problem(origin, Hyper(chain_key, {}), {}, error), False, add_moments, jnp.stack([0 * origin] * 2)
        )
        moved, square = sums.folded / (self.steps - self.burn_in)
        precision = 1 / jnp.maximum(square - jnp.square(moved), self.least_variance)

        shift, remaining = task_posterior(variance, moved - (start - origin), precision)
        noise = jax.random.normal(draw_key, start.shape, start.dtype)
        metrics = adaptation.score(task.query, Descent(unravel(start + shift + jnp.sqrt(remaining) * noise)))
        # With this, the paper's objective and ours differ by a constant.
        vagueness = (jnp.log(count / 2) - digamma((count - jnp.arange(len(start))) / 2)).sum() / 2
        penalty = divergence(shift / jnp.sqrt(variance), -jnp.log1p(precision * variance)) + vagueness
        return metrics["loss"] + penalty / queries, Report(metrics, {})

    def _prior(self, variables: Variables) -> tuple[jax.Array, jax.Array]:
        """Its scale over its count, and that count, which exceeds the number of weights."""
        prior = variables["params"][PRIOR]
        variance = self.variance * jnp.exp(prior["log_variance"])
        return variance, variance.size * (1 + jnp.exp(prior["log_count"]))

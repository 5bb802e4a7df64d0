"""PACOH (Rothfuss et al., 2021): a distribution over Gaussian-process priors, held as particles."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fewshot_jax.errors import require_positive
from fewshot_jax.heads.base import in_full_precision
from fewshot_jax.heads.kernel import LEAST_NOISE, Posterior, radial
from fewshot_jax.heads.prototypes import distances
from fewshot_jax.learner import Learner, Report, Variables
from fewshot_jax.nets.mlp import Perceptron
from fewshot_jax.targets import Reals, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.targets.mixture import Mixture
from fewshot_jax.task import Examples, Task

_KERNEL_FEATURES = 2


class _Prior(nn.Module):
    width: int
    outputs: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean, the kernel's features, and the variances of the signal and the noise."""
        mean, features = (
            Perceptron((self.width, self.width, size), jnp.tanh)(inputs.reshape(len(inputs), -1))
            for size in (self.outputs, _KERNEL_FEATURES)
        )
        logs = self.param("log_variances", nn.initializers.zeros, (2,))
        return mean, features, jnp.exp(logs) * jnp.array([1, 0.1]) + LEAST_NOISE


@dataclasses.dataclass(frozen=True)
class PACOH(Learner):
    """Predicts with the equal mixture of the particles' posteriors.

    It trains by Stein variational gradient descent.

    Attributes:
        tasks: How many training tasks there are. With more, the standard normal hyper-prior counts less.
        hyper_prior: That prior's weight.
    """

    predictor_name = "pacoh"
    particles: int = 10
    width: int = 32
    tasks: int = 10_000
    hyper_prior: float = 0.01

    def __post_init__(self) -> None:
        require_positive(self, "particles", "width", "tasks")

    def require_target(self, target: Target) -> None:
        require_kind(target, (Reals,), "PACOH")

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target(task.support.target)
        init = jax.vmap(_Prior(self.width, task.support.targets.shape[-1]).init, (0, None))
        keys = jax.random.split(jax.random.split(key)[1], self.particles)
        return {"params": {"head": init(keys, task.support.inputs)["params"]}}

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Any:
        return self._condition(variables["params"]["head"], support)

    @in_full_precision
    def _condition(self, weights: Any, support: Examples) -> Any:
        def posterior(particle: Any) -> tuple[jax.Array, Posterior]:
            mean, features, (signal, noise) = self._prior(particle, support.inputs, support.targets)
            gram = signal * radial(features, features)
            return features, Posterior.of(gram, noise, support.targets - mean, support.kept)

        return weights, *jax.vmap(posterior)(weights)

    @in_full_precision
    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> Mixture:
        def predict(particle: Any, seen: jax.Array, posterior: Posterior) -> tuple[jax.Array, jax.Array]:
            mean, own, (signal, noise) = self._prior(particle, inputs, posterior.targets)
            cross = signal * radial(own, seen)
            deviation = jnp.sqrt(jnp.maximum(signal - posterior.explained(cross), 0) + noise)
            return mean + cross @ posterior.coefficients, jnp.broadcast_to(deviation[:, None], mean.shape)

        return Mixture(*jax.vmap(predict)(*adapted))

    @in_full_precision
    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        points = _as_rows(weights := variables["params"]["head"])
        squares = distances(points, stop_gradient(points), squared=True)
        kernel = jnp.exp(-squares * math.log(len(points) + 1) / (stop_gradient(jnp.median(squares)) + 1e-8))

        def sharing_gradients(leaf: jax.Array) -> jax.Array:
            mixed = jnp.tensordot(stop_gradient(kernel), leaf, 1)
            return stop_gradient(leaf) + (mixed - stop_gradient(mixed))

        # Each particle descends its neighbours' energies and, through the kernel, moves away from them.
        energies = self.energies(jax.tree.map(sharing_gradients, weights), task.pooled())
        loss = (energies.sum() + kernel.sum()) / len(points)
        return loss, Report(self.solve(variables, task, key) | {"loss": loss}, {})

    def energies(self, weights: Any, task: Examples) -> jax.Array:
        """[particles]: one task's unbiased estimate of the negative log hyper-posterior."""
        negative_log_evidence, size = (
            jax.vmap(Posterior.negative_log_evidence)(self._condition(weights, task)[2]),
            task.kept.sum(),
        )
        penalty = self.hyper_prior * jnp.square(_as_rows(weights)).sum(axis=1) / 2
        return penalty + size * self.tasks / (size + self.tasks) * negative_log_evidence.sum(axis=1)

    def _prior(self, particle: Any, inputs: jax.Array, targets: jax.Array) -> Any:
        return _Prior(self.width, targets.shape[-1]).apply({"params": particle}, inputs)


def _as_rows(particles: Any) -> jax.Array:
    return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(particles)], axis=1)

"""Inner updates that move along the gradient, rescaled by fixed or meta-learned amounts."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from fewshot_jax.errors import require_choice
from fewshot_jax.inner.loop import Step, Update
from fewshot_jax.nets.weights import Weights, noise_like


class TensorWise(Update):
    """A rule without state that treats each tensor on its own."""

    def init_tensor(self, key: jax.Array, weight: jax.Array) -> Any:
        """One tensor's meta-learned parameters."""
        raise NotImplementedError

    @abc.abstractmethod
    def change(self, params: Any, gradient: jax.Array, step: Step) -> jax.Array:
        """What is subtracted from one tensor."""

    def init(self, key: jax.Array, weights: Weights) -> Weights:
        leaves, structure = jax.tree.flatten(weights)
        return jax.tree.unflatten(
            structure, map(self.init_tensor, jax.random.split(key, len(leaves)), leaves, strict=True)
        )

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        changes = jax.tree.map(lambda slope, own: self.change(own, slope, step), gradient, params)
        return optax.tree.sub(weights, changes), state


@dataclasses.dataclass(frozen=True)
class SGD(Update):
    """Subtracts `rate` times the gradient."""

    rate: float

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        return jax.tree.map(lambda weight, slope: weight - self.rate * slope, weights, gradient), state


@dataclasses.dataclass(frozen=True)
class Optimizer(Update):
    """Any of optax's, started anew for each task: `Optimizer(optax.sgd, 0.1, (("momentum", 0.9),))`."""

    factory: Callable[..., optax.GradientTransformation]
    rate: float
    options: tuple[tuple[str, Any], ...] = ()

    def start(self, params: Any, weights: Weights) -> optax.OptState:
        return self._built().init(weights)

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Any, Any]:
        changes, state = self._built().update(gradient, state, weights)
        return optax.apply_updates(weights, changes), state

    def _built(self) -> optax.GradientTransformation:
        return self.factory(self.rate, **dict(self.options))


def momentum(rate: float) -> Optimizer:
    """SGD with a momentum of 0.9."""
    return Optimizer(optax.sgd, rate, (("momentum", 0.9),))


def adam(rate: float, b1: float = 0.9) -> Optimizer:
    """Adam, with a derivative even where a gradient is zero."""
    return Optimizer(optax.adam, rate, (("b1", b1), ("eps_root", 1e-16)))


@dataclasses.dataclass(frozen=True)
class LearnedRates(TensorWise):
    """Meta-learned step sizes, which start at `rate`.

    Attributes:
        per: A rate for each `weight` (Meta-SGD), for each `tensor`, or one for `all`.
        stages: How many successive sets of rates there are. The last serves any further steps.
        stage_steps: How many steps share a set.
        positive: Learn each rate's logarithm, as suits small rates and long loops. Otherwise a rate may
            turn negative.
    """

    rate: float
    per: str = "weight"
    stages: int = 1
    stage_steps: int = 1
    positive: bool = False

    def __post_init__(self) -> None:
        require_choice("kind of rates", self.per, ("weight", "tensor", "all"))

    def init(self, key: jax.Array, weights: Weights) -> Weights:
        if self.per == "all":
            return {"rates": self.init_tensor(key, jax.tree.leaves(weights)[0])}
        return super().init(key, weights)

    def init_tensor(self, key: jax.Array, weight: jax.Array) -> jax.Array:
        shape = weight.shape if self.per == "weight" else ()
        return jnp.full((self.stages, *shape), 0 if self.positive else self.rate, weight.dtype)

    def change(self, params: jax.Array, gradient: jax.Array, step: Step) -> jax.Array:
        stage = jnp.minimum(step.number // self.stage_steps, self.stages - 1) if self.stages > 1 else 0
        rates = self.rate * jnp.exp(params[stage]) if self.positive else params[stage]
        return _for_classes(rates, gradient) * gradient

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        params = jax.tree.map(lambda _: params["rates"], weights) if self.per == "all" else params
        return super().__call__(params, state, weights, gradient, step)


@dataclasses.dataclass(frozen=True)
class Sparse(TensorWise):
    """Only weights with a positive meta-learned score move (von Oswald et al., 2021). Half do at first."""

    rate: float

    def init_tensor(self, key: jax.Array, weight: jax.Array) -> jax.Array:
        # Only signs matter, so small scores stand in for the paper's higher outer rate for them.
        return 0.01 * noise_like(key, weight)

    def change(self, params: jax.Array, gradient: jax.Array, step: Step) -> jax.Array:
        scores = _for_classes(params, gradient)
        return self.rate * ((scores > 0) + (scores - stop_gradient(scores))) * gradient


@dataclasses.dataclass(frozen=True)
class Curvature(TensorWise):
    """Meta-learned matrices mix a gradient along its output, input and spatial axes (Park & Oliva, 2019).

    A vector gets a diagonal. All start as the identity.
    """

    rate: float

    def init_tensor(self, key: jax.Array, weight: jax.Array) -> Any:
        if weight.ndim < 2:
            return jnp.ones_like(weight)
        sizes = {"spatial": math.prod(weight.shape[:-2]), "in": weight.shape[-2], "out": weight.shape[-1]}
        return {axis: jnp.eye(size, dtype=weight.dtype) for axis, size in sizes.items()}

    def change(self, params: Any, gradient: jax.Array, step: Step) -> jax.Array:
        if gradient.ndim < 2:
            return self.rate * self.diagonal(_for_classes(params, gradient)) * gradient
        spatial, inputs, outputs = (self.matrix(params[axis]) for axis in ("spatial", "in", "out"))
        mixed = jnp.einsum("ts,ji,sio->tjo", spatial, inputs, gradient.reshape(-1, *gradient.shape[-2:]))
        width = gradient.shape[-1]
        mixed = mixed * outputs if len(outputs) == 1 else mixed @ outputs[:width, :width].T
        return self.rate * mixed.reshape(gradient.shape)

    def diagonal(self, stored: jax.Array) -> jax.Array:
        return stored

    def matrix(self, stored: jax.Array) -> jax.Array:
        return stored


@dataclasses.dataclass(frozen=True)
class Mirror(Curvature):
    """Mirror descent under the potential θᵀMθ / 2, which steps along M⁻¹g.

    M⁻¹ is a Kronecker product of factors LLᵀ, so unlike `Curvature` it never leads uphill.
    """

    def diagonal(self, stored: jax.Array) -> jax.Array:
        return jnp.square(stored)

    def matrix(self, stored: jax.Array) -> jax.Array:
        return stored @ stored.T


def _for_classes(params: jax.Array, gradient: jax.Array) -> jax.Array:
    """Drops the columns of classes that this task lacks."""
    return params[..., : gradient.shape[-1]] if params.ndim else params

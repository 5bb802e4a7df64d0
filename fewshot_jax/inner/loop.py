"""The inner loop, with its update rules and ways of being differentiated."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

Weights = Any
# weights -> (gradient, anything else that the loss computed)
GradientFn = Callable[[Weights], tuple[Weights, Any]]

# Longer loops store only each step's weights, and compute its activations again on the way back.
_LONGEST_STORED = 5


@dataclasses.dataclass(frozen=True)
class SGD:
    rate: float

    def __call__(self, weights: Weights, gradient: Weights) -> Weights:
        return jax.tree.map(lambda weight, slope: weight - self.rate * slope, weights, gradient)


def unrolled(gradient: Weights) -> Weights:
    """The exact meta-gradient, which differentiates through the inner gradients."""
    return gradient


def first_order(gradient: Weights) -> Weights:
    """Treats the inner gradients as constants."""
    return jax.lax.stop_gradient(gradient)


@dataclasses.dataclass(frozen=True)
class InnerLoop:
    steps: int
    update: Callable[[Weights, Weights], Weights]
    meta_gradient: Callable[[Weights], Weights] = unrolled

    def __call__(self, gradient_fn: GradientFn, weights: Weights) -> tuple[Weights, Any]:
        """Takes at least one step. Returns the last weights, and what else the first step computed."""

        def step(weights: Weights, _: None = None) -> tuple[Weights, Any]:
            gradient, extras = gradient_fn(weights)
            return self.update(weights, self.meta_gradient(gradient)), extras

        if self.steps == 1:
            return step(weights)
        body = jax.checkpoint(step, prevent_cse=False) if self.steps > _LONGEST_STORED else step
        weights, extras = jax.lax.scan(body, weights, length=self.steps)
        return weights, jax.tree.map(lambda per_step: per_step[0], extras)

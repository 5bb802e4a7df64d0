"""An inner update that changes only a small linear map beside each layer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fewshot_jax.inner.loop import Step, Update
from fewshot_jax.nets.weights import Weights


@dataclasses.dataclass(frozen=True)
class ResidualAdapters(Update):
    """Adadelta on a linear map beside each 3x3 convolution and each square dense layer, and on the head.

    A 1x1 convolution beside a 3x3 one is a change to its centre tap, so the adapters are kept in the
    kernels and cost no time. The head's rate is twice theirs.
    """

    rate: float

    def start(self, params: Any, weights: Weights) -> optax.OptState:
        return optax.adadelta(self.rate).init(jax.tree.map(adapter_of, weights))

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        slopes, adapters = jax.tree.map(adapter_of, gradient), jax.tree.map(adapter_of, weights)
        changes: Any
        changes, state = optax.adadelta(self.rate).update(slopes, state, adapters)
        changes = {part: optax.tree.scale(2 if part == "head" else 1, each) for part, each in changes.items()}
        return jax.tree.map(add_to_adapter, weights, changes), state


def adapter_of(kernel: jax.Array) -> jax.Array:
    """The part of a kernel that adapts, which may be empty."""
    if kernel.ndim == 4 and kernel.shape[:2] == (3, 3):
        return kernel[1, 1]
    return kernel if kernel.shape == (len(kernel),) * 2 else kernel[:0]


def add_to_adapter(kernel: jax.Array, change: jax.Array) -> jax.Array:
    if not change.size:
        return kernel
    return kernel + change if kernel.ndim == 2 else jnp.asarray(kernel).at[1, 1].add(change)

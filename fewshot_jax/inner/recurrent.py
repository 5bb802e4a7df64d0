"""An inner update that a recurrent network computes, for each weight on its own."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Step, Update
from fewshot_jax.nets.weights import Weights

_DECADES = 10.0  # Magnitudes down to e^-10 are encoded by their logarithm.
_KEEP_LOGIT = 6.0
_CHUNK = 2048  # Weights whose activations fit in cache together.


def encode(values: jax.Array) -> jax.Array:
    """[...] -> [..., 2]: the logarithm and the sign, or for tiny values -1 and the value magnified."""
    tiny = math.exp(-_DECADES)
    magnitude = jnp.log(jnp.maximum(jnp.abs(values), tiny)) / _DECADES
    return jnp.stack([magnitude, jnp.clip(values / tiny, -1, 1)], axis=-1)


class _Network(nn.Module):
    units: int
    layers: int

    @nn.compact
    def __call__(
        self, state: list[Any], inputs: jax.Array, weights: jax.Array
    ) -> tuple[jax.Array, list[Any]]:
        carries = []
        for carry in state:
            carry, inputs = nn.OptimizedLSTMCell(self.units, param_dtype=weights.dtype)(carry, inputs)
            carries.append(carry)
        output = nn.Dense(2, kernel_init=nn.initializers.zeros, param_dtype=weights.dtype, name="output")
        return output(jnp.concatenate([inputs, weights[..., None]], axis=-1)), carries


@dataclasses.dataclass(frozen=True)
class LSTM(Update):
    """One LSTM for all weights, each with a state of its own. It reads the gradient and the loss.

    Attributes:
        gated: It emits the gates of θ ← fθ - ig, which start near 1 and at `rate` (Ravi & Larochelle,
            2017). Otherwise `rate` times its output is added to θ (Andrychowicz et al., 2016).
        layers: LSTM layers ahead of the output. The first paper has one ahead of its gates, the second two.
    """

    rate: float
    gated: bool = True
    layers: int = 1
    units: int = 20

    def __post_init__(self) -> None:
        if min(self.layers, self.units) < 1:
            raise UserError("An LSTM needs at least 1 layer and 1 unit.")
        if self.gated and not 0 < self.rate < 1:
            raise UserError(f"The rate is {self.rate}, but an LSTM's gate must start between 0 and 1.")

    def init(self, key: jax.Array, weights: Weights) -> Any:
        one = jnp.zeros(1, jax.tree.leaves(weights)[0].dtype)
        network = _Network(self.units, self.layers)
        return network.init(key, self.start({}, {"": one}), jnp.zeros((1, 4), one.dtype), one)["params"]

    def start(self, params: Any, weights: Weights) -> list[Any]:
        flat = ravel_pytree(weights)[0]
        return [(jnp.zeros((len(flat), self.units), flat.dtype),) * 2] * self.layers

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        (flat, unravel), slope = ravel_pytree(weights), ravel_pytree(gradient)[0]

        def move(own: Any) -> tuple[jax.Array, Any]:
            state, weight, slope = own
            inputs = jax.lax.stop_gradient(encode(jnp.stack([slope, step.loss])).ravel())
            network = _Network(self.units, self.layers)
            (keep, take), state = network.apply({"params": params}, state, inputs, weight)
            if not self.gated:
                return weight + self.rate * take, state
            rate = nn.sigmoid(take + math.log(self.rate / (1 - self.rate)))
            return nn.sigmoid(keep + _KEEP_LOGIT) * weight - rate * slope, state

        flat, state = jax.lax.map(jax.checkpoint(move), (state, flat, slope), batch_size=_CHUNK)
        return unravel(flat), state

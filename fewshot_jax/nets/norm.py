"""Batch normalisation whose statistics are an explicit input or output."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

STATISTICS = "statistics"
EPSILON = 1e-5


class Moments(NamedTuple):
    mean: jax.Array  # [channels]
    variance: jax.Array  # [channels]


class Affine(NamedTuple):
    gain: jax.Array  # [channels]
    offset: jax.Array  # [channels]

    def __call__(self, maps: jax.Array) -> jax.Array:
        return maps * self.gain + self.offset


def channel_moments(maps: jax.Array, mask: jax.Array | None) -> Moments:
    """The moments of `maps` [n, h, w, channels] over the examples [n] or places [n, h, w] in `mask`."""
    where = None if mask is None else jnp.expand_dims(mask, tuple(range(mask.ndim, maps.ndim)))
    return Moments(jnp.mean(maps, (0, 1, 2), where=where), jnp.var(maps, (0, 1, 2), where=where))


class Norm(nn.Module):
    """Gives the normalising map. It stores what was measured if `statistics` is mutable, else reads it."""

    channels: int

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.uniform(1.0), (self.channels,))
        self.shift = self.param("shift", nn.initializers.zeros, (self.channels,))
        self.mean = self.variable(STATISTICS, "mean", jnp.zeros, self.channels, self.scale.dtype)
        self.variance = self.variable(STATISTICS, "variance", jnp.ones, self.channels, self.scale.dtype)

    @property
    def measures(self) -> bool:
        return self.is_mutable_collection(STATISTICS) and not self.is_initializing()

    def __call__(self, measured: Moments | None) -> Affine:
        if measured is not None:
            self.mean.value, self.variance.value = measured
        gain = self.scale * jax.lax.rsqrt(self.variance.value + EPSILON)
        return Affine(gain, self.shift - self.mean.value * gain)

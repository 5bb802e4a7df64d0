"""Transformers over sequences of any length. Attention stays within windows, and zeros are padding."""

import dataclasses
import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.nets.transformer import Block, Transformer

_HIDDEN = -1e9  # The score of padding. It is finite, as a whole window may be padding.
_FURTHEST = 128  # Beyond this, all distances share a bucket.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceTransformer(Transformer):
    """
    Attributes:
        window: The most tokens that attend to each other.
        distance_buckets: If above 0, each head adds a learned score for the distance between tokens.
    """

    window: int
    distance_buckets: int = 0

    def block(self, index: int, name: str) -> nn.Module:
        return WindowedBlock(self, name=name)


class WindowedBlock(Block):
    sizes: SequenceTransformer

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """[n, length, width] -> the same."""
        parts = windows(tokens, self.sizes.window)
        kept = present(parts)
        bias = jnp.where(kept, 0, _HIDDEN)[:, None, None, :].astype(tokens.dtype)
        if buckets := self.sizes.distance_buckets:
            scores = self.param("distances", nn.initializers.zeros, (self.sizes.heads, buckets))
            bias += scores[:, _distance_buckets(parts.shape[1], buckets)]
        outputs = self.run(parts, functools.partial(self.sizes.attention, bias=bias))
        return joined(jnp.where(kept[..., None], outputs, 0), tokens.shape[0])


def present(sequences: jax.Array) -> jax.Array:
    """[n, length, channels] -> bool [n, length]: which steps are not padding."""
    return jnp.abs(sequences).max(axis=-1) > 0


def windows(sequences: jax.Array, window: int) -> jax.Array:
    """[n, length, ...] -> [n * windows, at most window, ...]"""
    if (length := sequences.shape[1]) <= window:
        return sequences
    padding = [(0, 0), (0, -length % window), *[(0, 0)] * (sequences.ndim - 2)]
    return jnp.pad(sequences, padding).reshape(-1, window, *sequences.shape[2:])


def joined(parts: jax.Array, count: int) -> jax.Array:
    """The windows of `count` sequences, end to end again."""
    return parts.reshape(count, -1, *parts.shape[2:])


def mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """[n, length, channels], weighted by [n, length] -> [n, channels]. It is 0 where all is padding."""
    weights = weights[..., None].astype(values.dtype)
    return (values * weights).sum(axis=1) / jnp.maximum(weights.sum(axis=1), 1)


def largest(values: jax.Array, kept: jax.Array) -> jax.Array:
    """[n, length, channels] -> [n, channels], over the steps that `kept` [n, length] marks."""
    places = jnp.where(kept[..., None], values, -jnp.inf).argmax(axis=1, keepdims=True)
    # The gradient of `max` divides by a count of equal values, which fused arithmetic can make zero.
    return jnp.take_along_axis(values, places, axis=1)[:, 0]


def _distance_buckets(length: int, buckets: int) -> np.ndarray:
    """[queries, keys] (Raffel et al., 2020): one for each near distance, then ever wider ones, each way."""
    offsets, half, exact = np.arange(length) - np.arange(length)[:, None], buckets // 2, buckets // 4
    distances = np.abs(offsets)
    far = np.log(np.float32(distances.clip(1) / exact)) / math.log(_FURTHEST / exact) * (half - exact)
    return half * (offsets > 0) + np.where(
        distances < exact, distances, (exact + far.astype(int)).clip(0, half - 1)
    )

"""Sentence encoders of BERT's family (Devlin et al., 2019; Reimers & Gurevych, 2019), and MPNet."""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.sequences import SequenceTransformer, joined, largest, mean, present, windows

POOLINGS = ("mean", "cls", "max")
_INITIAL = nn.initializers.normal(0.02)
_TINY = 1e-24


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceEncoder(SequenceTransformer):
    """An architecture. Its methods run inside a compact module.

    Attributes:
        pooling: Of each window's tokens. The windows are then averaged, each weighted by its tokens.
        unit_length: Whether the features are scaled to a length of 1.
    """

    view_handicap: ClassVar = 0.0
    vocabulary: int
    pooling: str = "mean"
    unit_length: bool = False

    @property
    def second_view(self) -> int:
        return self.width

    def view(self, tokens: jax.Array) -> jax.Array:
        """The mean token. Before the last block, it says more of a text's form and tone."""
        return mean(tokens, present(tokens))

    def enter(self, ids: jax.Array) -> jax.Array:
        return _Words(self, name="stem")(ids)

    def leave(self, tokens: jax.Array) -> jax.Array:
        kept = present(parts := windows(tokens, self.window))
        if self.pooling == "max":
            pooled = largest(parts, kept)
        else:
            pooled = parts[:, 0] if self.pooling == "cls" else mean(parts, kept)
        features = mean(*(joined(each[:, None], tokens.shape[0]) for each in (pooled, kept.sum(axis=1))))
        squares = jnp.square(features).sum(axis=1, keepdims=True)
        return features * jax.lax.rsqrt(squares + _TINY) if self.unit_length else features


class _Words(nn.Module):
    encoder: SentenceEncoder

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        """int [n, length], each id plus 1 -> [n, length, width]"""
        encoder, parts = self.encoder, windows(ids, self.encoder.window)
        words = self.param("words", _INITIAL, (encoder.vocabulary, encoder.width))
        positions = self.param("positions", _INITIAL, (encoder.window, encoder.width))
        tokens = jnp.take(words, jnp.maximum(parts - 1, 0), axis=0, mode="clip") + positions[: parts.shape[1]]
        return joined(jnp.where(parts[..., None] > 0, encoder.norm(tokens, "norm"), 0), ids.shape[0])

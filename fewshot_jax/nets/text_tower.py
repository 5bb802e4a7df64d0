"""The half of CLIP and SigLIP that turns a caption into a vector beside the pictures' features."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.transformer import Block, Dense, Transformer


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSizes(Transformer):
    vocabulary: int
    length: int
    projection: int


class TextTower(nn.Module):
    sizes: TextSizes

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        """int [n, length], filled up with the end token -> [n, projection]."""
        sizes, initial = self.sizes, nn.initializers.normal(0.02)
        words = self.param("words", initial, (sizes.vocabulary, sizes.width))
        tokens = jnp.take(words, ids, axis=0) + self.param("positions", initial, (sizes.length, sizes.width))
        for index in range(sizes.depth):
            tokens = Block(sizes, name=f"block{index + 1}")(tokens)
        read = (ids == ids[:, -1:]).argmax(axis=1) if sizes.causal else -1
        return Dense(sizes.projection, name="projection")(
            sizes.norm(tokens[jnp.arange(len(ids)), read], "norm")
        )

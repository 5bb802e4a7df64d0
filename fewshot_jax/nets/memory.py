"""Transformers that read a prompt once, and then any number of queries after it."""

import dataclasses
import math
from typing import Any, NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.transformer import Block, Dense, Transformer

_HIDDEN = -1e9  # Finite, as a token of padding may see nothing.


class Memory(NamedTuple):
    """One block's keys and values, each [key heads, tokens, depth], and which are no padding."""

    keys: jax.Array
    values: jax.Array
    kept: jax.Array  # bool [tokens]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MemoryTransformer(Transformer):
    """
    Attributes:
        key_heads: If above 0, the heads share so many keys and values (Ainslie et al., 2023).
        rotary_base: If above 0, queries and keys turn with their positions (Su et al., 2021).
    """

    key_heads: int = 0
    rotary_base: float = 0

    def attention_after(
        self, past: Memory | None, tokens: jax.Array, seen: jax.Array, positions: jax.Array | None
    ) -> tuple[jax.Array, Memory]:
        """Every row of [n, t, width] attends to the one `past`, and to what `seen` [n, t, t] marks of itself.

        It also gives the rows' own memory, end to end.
        """
        depth, shared = self.width // self.heads, self.key_heads or self.heads

        def by_head(name: str, heads: int) -> jax.Array:
            projected = Dense(heads * depth, name=name)(tokens)
            return einops.rearrange(projected, "n t (h g d) -> h n g t d", h=shared, d=depth)

        query, key = (
            self._turned(by_head(*each), positions) for each in (("query", self.heads), ("key", shared))
        )
        query, key, value = query / math.sqrt(depth), key[:, :, 0], by_head("value", shared)[:, :, 0]
        own = jnp.where(seen[:, None], jnp.einsum("hngtd,hnsd->hngts", query, key), _HIDDEN)
        parts = [(own, "hnsd", value)]
        if past is not None:
            earlier = jnp.einsum("hngtd,hsd->hngts", query, past.keys)
            parts.append((jnp.where(past.kept, earlier, _HIDDEN), "hsd", past.values))
        # One softmax over both, without copying the past for each row.
        peak = jnp.max(jnp.stack([scores.max(axis=-1, keepdims=True) for scores, *_ in parts]), axis=0)
        weights = [jnp.exp(scores - jax.lax.stop_gradient(peak)) for scores, *_ in parts]
        attended: Any = sum(
            jnp.einsum(f"hngts,{axes}->hngtd", each, values)
            for each, (_, axes, values) in zip(weights, parts, strict=True)
        ) / sum(each.sum(axis=-1, keepdims=True) for each in weights)
        memory = Memory(
            key.reshape(shared, -1, depth), value.reshape(shared, -1, depth), seen.any(axis=1).ravel()
        )
        return Dense(self.width, name="output")(
            einops.rearrange(attended, "h n g t d -> n t (h g d)")
        ), memory

    def _turned(self, heads: jax.Array, positions: jax.Array | None) -> jax.Array:
        if not self.rotary_base or positions is None:
            return heads
        first, second = jnp.split(heads, 2, axis=-1)
        half = first.shape[-1]
        angles = positions[:, None, :, None] * self.rotary_base ** -(jnp.arange(half) / half)
        cosine, sine = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], axis=-1)


class MemoryBlock(Block):
    sizes: MemoryTransformer

    def __call__(self, tokens: jax.Array) -> jax.Array:
        """Each token attends to the earlier ones of its row."""
        length = tokens.shape[1]
        return self.after(None, tokens, jnp.tri(length, dtype=bool)[None], jnp.arange(length)[None])[0]

    @nn.compact
    def after(
        self, past: Memory | None, tokens: jax.Array, seen: jax.Array, positions: jax.Array | None = None
    ) -> tuple[jax.Array, Memory]:
        """The block's outputs and memory. `attention_after` explains the arguments."""
        memories = []

        def attention(normed: jax.Array) -> jax.Array:
            attended, memory = self.sizes.attention_after(past, normed, seen, positions)
            memories.append(memory)
            return attended

        return self.run(tokens, attention), memories[0]

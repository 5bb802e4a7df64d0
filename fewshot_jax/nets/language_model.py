"""Causal language models of GPT-2's family (Radford et al., 2019) and Llama's (Touvron et al., 2023)."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets import tokeniser
from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.memory import Memory, MemoryBlock, MemoryTransformer

_INITIAL = nn.initializers.normal(0.02)
_LONGEST_CONTEXT = 4096  # Attention's memory grows with its square.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(MemoryTransformer):
    """An architecture. A token is its id plus 1, as 0 is padding.

    Attributes:
        positions: The most tokens that it was trained on.
        tied: Whether the words' vectors also give their logits.
        definition: Of its tokeniser, as `tokeniser.packed` gives it.
    """

    vocabulary: int
    positions: int
    tied: bool = True
    definition: str = dataclasses.field(repr=False)

    @property
    def context(self) -> int:
        """The most tokens of a prompt and a query together."""
        return min(self.positions, _LONGEST_CONTEXT)

    @property
    def window(self) -> int:
        """The most tokens of one example."""
        return self.context // 4

    def tokens(self, text: str) -> list[int]:
        return tokeniser.plain_ids(self.definition, text)

    @property
    def first_tokens(self) -> list[int]:
        """What the tokeniser puts before any text."""
        return [each + 1 for each in tokeniser.unpacked(self.definition).encode("").ids[:1]]

    def enter(self, tokens: jax.Array) -> jax.Array:
        return _Words(self, name="stem")(tokens, jnp.arange(tokens.shape[1]), None)

    def block(self, index: int, name: str) -> nn.Module:
        return MemoryBlock(self, name=name)

    def leave(self, states: jax.Array) -> jax.Array:
        return self.norm(states, "norm")

    def read(
        self,
        params: Tree,
        past: Sequence[Memory] | None,
        tokens: jax.Array,
        seen: jax.Array,
        vectors: jax.Array | None = None,
    ) -> tuple[jax.Array, list[Memory]]:
        """The last states [n, t, width] and each block's memory, for rows of tokens [n, t] after the `past`.

        A token's position follows those that it has `seen` [n, t, t]. Tokens past the vocabulary stand
        for the rows of `vectors`.
        """
        return _Network(self).apply({"params": params}, past, tokens, seen, vectors)  # type: ignore[return-value]

    def output_vectors(self, params: Tree) -> jax.Array:
        """[vocabulary, width]: their products with a last state are the next token's logits."""
        return params["stem"]["words" if self.tied else "outputs"]


class _Words(nn.Module):
    model: LanguageModel

    @nn.compact
    def __call__(self, tokens: jax.Array, positions: jax.Array, vectors: jax.Array | None) -> jax.Array:
        model, ids = self.model, tokens - 1
        words = self.param("words", _INITIAL, (model.vocabulary, model.width))
        if not model.tied:
            self.param("outputs", _INITIAL, words.shape)
        states = jnp.take(words, ids.clip(0), axis=0, mode="clip")
        if vectors is not None:
            given = jnp.take(vectors, (ids - model.vocabulary).clip(0), axis=0, mode="clip")
            states = jnp.where(ids[..., None] < model.vocabulary, states, given)
        if model.rotary_base:
            return states
        learned = self.param("positions", _INITIAL, (model.positions, model.width))
        return states + jnp.take(learned, positions.clip(0), axis=0, mode="clip")


class _Network(nn.Module):
    model: LanguageModel

    @nn.compact
    def __call__(
        self, past: Sequence[Memory] | None, tokens: jax.Array, seen: jax.Array, vectors: jax.Array | None
    ) -> tuple[jax.Array, list[Memory]]:
        positions = seen.sum(axis=-1) - 1 + (past[0].kept.sum() if past else 0)
        states, memories = _Words(self.model, name="stem")(tokens, positions, vectors), []
        for index, earlier in enumerate(past or [None] * self.model.depth):
            block = MemoryBlock(self.model, name=f"block{index + 1}")
            states, memory = block.after(earlier, states, seen, positions)
            memories.append(memory)
        return self.model.leave(states), memories

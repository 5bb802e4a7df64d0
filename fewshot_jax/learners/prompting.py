"""Prompts and their continuations as rows of tokens, and a language model's scores for them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.nets.memory import Memory
from fewshot_jax.task import Examples

_STATES_AT_ONCE = 32  # That are multiplied with the whole vocabulary.


class Rows(NamedTuple):
    """Each is a trunk, and then any branches that continue it side by side. All fields are [n, length].

    Attributes:
        tokens: 0 is padding.
        branches: 0 in the trunk, and then each branch's number from 1.
        scored: Whether the token's probability is wanted.
    """

    tokens: jax.Array
    branches: jax.Array
    scored: jax.Array

    @classmethod
    def of(
        cls, tokens: jax.Array | Sequence[int], scored: bool = False, branches: jax.Array | int = 0
    ) -> Rows:
        """A piece of every row, or without a first axis, one that all share."""
        own = jnp.atleast_2d(jnp.asarray(tokens, jnp.int32))
        return cls(own, jnp.where(own > 0, branches, 0), (own > 0) & scored)

    @classmethod
    def side_by_side(cls, names: jax.Array) -> Rows:
        """A scored branch for each of [ways, length]."""
        return cls.of(names.ravel(), True, np.repeat(np.arange(len(names)) + 1, names.shape[1]))  # type: ignore[arg-type]

    def where(self, kept: jax.Array) -> Rows:
        return Rows(*(jnp.where(kept, each, jnp.zeros_like(each)) for each in self))

    def totals(self, values: jax.Array, ways: int) -> jax.Array:
        """[n, length] -> [n, ways]: the sum over the trunk and each branch."""
        sums = jax.vmap(lambda own, at: jax.ops.segment_sum(own, at, ways + 1))(values, self.branches)
        return sums[:, :1] + sums[:, 1:]


def joined(*pieces: Rows, length: int | None = None) -> Rows:
    """The pieces end to end, with all padding last. No row may have more tokens than `length`."""
    count = max(len(each.tokens) for each in pieces)
    fields = [
        jnp.concatenate([jnp.broadcast_to(each, (count, each.shape[1])) for each in field], axis=1)
        for field in zip(*pieces, strict=True)
    ]
    order = jnp.argsort(fields[0] == 0, axis=1, stable=True)[:, :length]
    return Rows(*(jnp.take_along_axis(each, order, axis=1) for each in fields))


def fitted(
    demonstrations: jax.Array, support: Examples, order: jax.Array, room: int
) -> tuple[jax.Array, jax.Array]:
    """As many of the rows [n, length] as fit, in their `order` [n], and the number that are dropped.

    The classes take turns, so each loses as many as the others or one more.
    """
    sequence = jnp.argsort(order, stable=True)
    rows, labels, kept = demonstrations[sequence], support.targets[sequence], support.kept[sequence]
    lengths = (rows > 0).sum(axis=1)
    kept &= lengths <= room
    turns = jnp.argsort(jnp.tril((labels[:, None] == labels) & kept).sum(axis=1), stable=True)
    fits = kept & (jnp.cumsum((lengths * kept)[turns]) <= room)[jnp.argsort(turns)]
    prompt = joined(Rows.of((rows * fits[:, None]).ravel()), length=room)
    return prompt.tokens[0], support.kept.sum() - fits.sum()


def scrambled(values: jax.Array) -> jax.Array:
    """[n, length] -> [n]: an order that looks random, but that only the rows' content decides."""
    factors = np.random.default_rng(0).integers(2**32, size=values.shape[1], dtype=np.uint32) | 1
    return (values.astype(jnp.uint32) * factors).sum(axis=1, dtype=jnp.uint32)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A language model with its parameters, and with `vectors` for the tokens past its vocabulary."""

    model: LanguageModel
    params: Tree
    vectors: jax.Array | None = None

    def remember(self, prompt: jax.Array) -> list[Memory]:
        """The keys and values of [length], whose padding is last."""
        rows = joined(Rows.of(self.model.first_tokens), Rows.of(prompt))
        return self._read(None, rows)[1]

    def log_probabilities(self, past: list[Memory] | None, rows: Rows, leaves: int = 0) -> jax.Array:
        """[n, length], for the scored tokens of `joined` rows, and else 0.

        Nothing follows a branch's last token, so it is not read. Every row has at least `leaves` of those.
        """
        places, in_trunk = jnp.arange(rows.tokens.shape[1]), (rows.branches == 0) & (rows.tokens > 0)
        is_read = in_trunk | ((rows.branches == jnp.roll(rows.branches, -1, axis=1)) & (places < places[-1]))
        read = joined(rows.where(is_read), length=len(places) - leaves)
        goes_on = rows.branches == jnp.roll(rows.branches, 1, axis=1)
        before = jnp.where(goes_on, jnp.cumsum(is_read, axis=1) - is_read, in_trunk.sum(1, keepdims=True)) - 1
        before = before.clip(0, read.tokens.shape[1] - 1)

        states, outputs = self._read(past, read)[0], self.model.output_vectors(self.params)
        is_needed = jax.vmap(lambda at, own: jnp.zeros(states.shape[1], bool).at[at].max(own))(
            before, rows.scored
        )
        totals = _log_partitions(states.reshape(-1, states.shape[-1]), outputs, is_needed.ravel())
        words = jnp.take(outputs, (rows.tokens - 1).clip(0), axis=0, mode="clip")
        logits = (jnp.take_along_axis(states, before[..., None], axis=1) * words).sum(axis=-1)
        return jnp.where(
            rows.scored, logits - jnp.take_along_axis(totals.reshape(is_needed.shape), before, 1), 0
        )

    def continued(self, past: list[Memory] | None, starts: jax.Array, length: int) -> jax.Array:
        """[n, length]: the likeliest token, again and again, after each row of [n, t] without padding."""

        def add(place: jax.Array, tokens: jax.Array) -> jax.Array:
            states = self._read(past, Rows.of(tokens))[0][:, place - 1]
            likeliest = (states @ self.model.output_vectors(self.params).T).argmax(axis=1)
            return tokens.at[:, place].set(likeliest.astype(tokens.dtype) + 1)

        first = starts.shape[1]
        return jax.lax.fori_loop(first, first + length, add, jnp.pad(starts, ((0, 0), (0, length))))[
            :, first:
        ]

    def _read(self, past: list[Memory] | None, rows: Rows) -> tuple[jax.Array, list[Memory]]:
        branches, kept = rows.branches[:, None], rows.tokens[:, None] > 0
        seen = ((branches == 0) | (branches == branches.mT)) & kept & jnp.tri(kept.shape[-1], dtype=bool)
        return self.model.read(self.params, past, rows.tokens, seen, self.vectors)


def _log_partitions(states: jax.Array, outputs: jax.Array, is_needed: jax.Array) -> jax.Array:
    """[n]: the log of the sum over all words. It is as costly as the blocks, so needless ones are skipped."""

    def of_some(some: tuple[jax.Array, jax.Array]) -> jax.Array:
        own, is_any = some
        blank = jnp.zeros(len(own), own.dtype)
        return jax.lax.cond(is_any, lambda: jax.nn.logsumexp(own @ outputs.T, axis=1), lambda: blank)

    order, size = jnp.argsort(~is_needed, stable=True), min(len(states), _STATES_AT_ONCE)
    groups = jnp.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)
    totals = jax.lax.map(jax.checkpoint(of_some), (states[groups], is_needed[groups[:, 0]]))
    return totals.ravel()[jnp.argsort(order)]

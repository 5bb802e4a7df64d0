"""Heads that are small transformers over the support set."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import Head
from fewshot_jax.heads.prototypes import class_means, distances
from fewshot_jax.nets.weights import noise_like
from fewshot_jax.targets import ABSENT_LOGIT
from fewshot_jax.task import Examples, Outputs, Task, score


class _SetBlock(nn.Module):
    size: int

    @nn.compact
    def __call__(self, points: jax.Array, visible: jax.Array, kept_share: Any = 1) -> jax.Array:
        attention = nn.MultiHeadDotProductAttention(num_heads=1, qkv_features=self.size)
        return nn.LayerNorm()(points + kept_share * attention(points, mask=visible[None]))


@dataclasses.dataclass(frozen=True)
class SetAdapted(Head):
    """FEAT's head (Ye et al., 2020): the class means attend to each other. Queries stay as they are.

    Attributes:
        auxiliary: The weight in training of a second loss. Each class's support and query features pass the
            block together, and all of them are classified against the outputs' means.
        size: The width of the attention.
    """

    name = "feat"
    positive = ("temperature", "size")
    temperature: float = 64.0
    auxiliary: float = 1.0
    dropout: float = 0.5
    size: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.dropout < 1:
            raise UserError(f"The dropout is {self.dropout}, but must be from 0 to below 1.")

    def init(self, key: jax.Array, support: Examples) -> Any:
        return _SetBlock(self.size).init(key, support.inputs[:1], jnp.ones((1, 1), bool))["params"]

    def fit(self, weights: Any, support: Examples, kept_share: Any = 1) -> Any:
        return _SetBlock(self.size).apply(
            {"params": weights}, class_means(support), support.present[None], kept_share
        )

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        return -distances(features, fitted, squared=True) / self.temperature

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        support, whole, (first_key, second_key) = features.support, features.pooled(), jax.random.split(key)

        def kept_shares(key: jax.Array, real: jax.Array) -> jax.Array:
            draws = jax.random.bernoulli(key, 1 - self.dropout, (len(real), whole.inputs.shape[1]))
            return draws[jnp.cumsum(real) - 1] / (1 - self.dropout)  # Padding uses no draw.

        def loss(centres: jax.Array, examples: Examples) -> jax.Array:
            logits = jnp.where(support.present, self.apply(centres, examples.inputs), ABSENT_LOGIT)
            return score(logits, examples)["loss"]

        classmates = (whole.targets[:, None] == whole.targets) & whole.kept
        adapted: Any = _SetBlock(self.size).apply(
            {"params": weights}, whole.inputs, classmates, kept_shares(second_key, whole.kept)
        )
        centres = self.fit(weights, support, kept_shares(first_key, support.present))
        second = loss(class_means(whole.with_inputs(adapted)), whole)
        return loss(centres, features.query) + self.auxiliary * second


def _identity(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    return jnp.eye(shape[0], shape[1], dtype=dtype)


class _Transformer(nn.Module):
    size: int
    layers: int

    @nn.compact
    def __call__(self, features: jax.Array, codes: Any, kept: jax.Array, context: Any = None) -> Any:
        """The tokens' label halves at the end, and their input to each layer. They attend to `context`,
        which is that input for the support set, or else to each other."""
        embedded = nn.LayerNorm()(nn.Dense(self.size, kernel_init=nn.initializers.orthogonal())(features))
        tokens, inputs = jnp.concatenate([embedded, jnp.broadcast_to(codes, embedded.shape)], axis=-1), []
        for layer in range(self.layers):
            inputs.append(nn.LayerNorm()(tokens))
            # From the identity, attention copies the labels of like examples, which is slow to discover.
            attention = nn.MultiHeadDotProductAttention(num_heads=1, kernel_init=_identity)
            tokens += attention(inputs[-1], (context or inputs)[layer], mask=kept[None, None])
            hidden = nn.gelu(nn.Dense(2 * self.size)(nn.LayerNorm()(tokens)))
            tokens += nn.Dense(2 * self.size, kernel_init=nn.initializers.zeros)(hidden)
        return nn.Dense(self.size, kernel_init=_identity)(tokens[:, self.size :]), inputs


@dataclasses.dataclass(frozen=True)
class InContext(Head):
    """A transformer that reads support features with their labels, and answers with no change of weights.

    Each task gives its labels new random codes, so no class can be memorised and any number of ways fits.
    A query attends to the support set alone.
    """

    name = "in_context"
    positive = ("size", "layers")
    size: int = 64
    layers: int = 2

    def init(self, key: jax.Array, support: Examples) -> Any:
        network = _Transformer(self.size, self.layers)
        return {"network": network.init(key, support.inputs, 0.0, support.kept)["params"]}

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        codes = jnp.zeros((self.size, support.ways or 1), support.inputs.dtype)
        return params | {"codes": noise_like(key, codes, jax.random.rademacher)}

    def fit(self, weights: Any, support: Examples) -> Any:
        context = self._run(weights, support.inputs, weights["codes"].T[support.targets], support.kept)[1]
        return weights, support.kept, context

    def apply(self, fitted: Any, features: jax.Array) -> jax.Array:
        weights, kept, context = fitted
        return self._run(weights, features, 0.0, kept, context)[0] @ weights["codes"] * (4 / self.size)

    def _run(self, weights: Any, *arguments: Any) -> Any:
        return _Transformer(self.size, self.layers).apply({"params": weights["network"]}, *arguments)

"""RelationNet's head (Sung et al., 2018): a network scores each pair of a query and a class."""

import dataclasses
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.prototypes import class_means
from fewshot_jax.nets.norm import STATISTICS, Norm, channel_moments
from fewshot_jax.nets.ops.convolution import convolve, max_pool
from fewshot_jax.task import Examples, Outputs, Task


class _Relations(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, queries: jax.Array, classes: jax.Array, mask: jax.Array | None) -> jax.Array:
        width = queries.shape[-1]

        def convolution(name: str, maps: jax.Array) -> jax.Array:
            size = 3 if maps.shape[1] > 1 else 1
            return convolve(maps, self.param(name, nn.initializers.he_normal(), (size, size, width, width)))

        def finish_block(maps: jax.Array) -> jax.Array:
            norm = Norm(width)
            maps = nn.relu(norm(channel_moments(maps, mask) if norm.measures else None)(maps))
            return max_pool(maps) if maps.shape[1] > 1 else maps

        # A convolution of two stacked maps is the sum of one on each, which need not be repeated for pairs.
        pairs = convolution("query", queries)[:, None] + convolution("class", classes)
        maps = finish_block(einops.rearrange(pairs, "q c h w d -> (q c) h w d"))
        maps = finish_block(convolution("second", maps))
        hidden = nn.relu(nn.Dense(self.hidden)(maps.reshape(len(maps), -1)))
        return nn.Dense(1)(hidden).reshape(len(queries), len(classes))


@dataclasses.dataclass(frozen=True)
class Relation(Head):
    """The sigmoid of a logit is the relation score, which training fits to 0 or 1 by squared error.

    Its blocks normalise by the pairs of support examples and classes, so that no query informs another. A
    class's map is the mean, not the sum, so that the shots may vary.
    """

    name = "relation"
    positive = ("hidden",)
    spatial = True
    hidden: int = 8

    def init(self, key: jax.Array, support: Examples) -> Any:
        return _Relations(self.hidden).init(key, support.inputs[:1], support.inputs[:1], None)["params"]

    def fit(self, weights: Any, support: Examples) -> tuple[Any, jax.Array]:
        classes, variables = class_means(support), {"params": weights}
        mask = None if support.mask is None else (support.kept[:, None] & support.present).ravel()
        _, measured = _Relations(self.hidden).apply(
            variables, support.inputs, classes, mask, mutable=STATISTICS
        )
        return variables | dict(measured), classes

    def apply(self, fitted: tuple[Any, jax.Array], features: jax.Array) -> Outputs:
        return _Relations(self.hidden).apply(fitted[0], features, fitted[1], None)

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        errors = jnp.square(nn.sigmoid(outputs) - features.query.membership)
        return errors.mean(where=features.query.kept[:, None] & features.support.present)

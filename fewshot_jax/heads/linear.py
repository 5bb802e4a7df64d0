"""Heads with weights, which an inner loop fits."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.heads.base import Head
from fewshot_jax.targets import Classes, Reals, Target
from fewshot_jax.task import Examples

Weights = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Linear(Head):
    """One learned vector per label. A task with fewer ways uses the first ones."""

    name = "linear"
    targets: ClassVar[tuple[type[Target], ...]] = (Classes, Reals)
    per_label = True

    def init(self, key: jax.Array, support: Examples) -> Weights:
        outputs = support.target.as_vectors(support).shape[-1]
        kernel = nn.initializers.xavier_uniform()(key, (support.inputs.shape[-1], outputs))
        return {"kernel": kernel, "bias": jnp.zeros(outputs, kernel.dtype)}

    def start(self, params: Weights, support: Examples, key: jax.Array) -> Weights:
        return jax.tree.map(lambda weight: weight[..., : support.ways], params)

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return features @ fitted["kernel"] + fitted["bias"]


@dataclasses.dataclass(frozen=True)
class SharedVector(Linear):
    """One learned vector, copied to every class (Ye & Chao, 2022). The copies part as they adapt."""

    targets, per_label = (Classes,), False

    def init(self, key: jax.Array, support: Examples) -> Weights:
        return super().init(key, dataclasses.replace(support, ways=1))

    def start(self, params: Weights, support: Examples, key: jax.Array) -> Weights:
        return jax.tree.map(lambda weight: jnp.repeat(weight, support.ways or 1, axis=-1), params)


@dataclasses.dataclass(frozen=True)
class Blank(Head):
    """A new linear head for each task, starting from zero (Chen et al., 2019)."""

    name = Linear.name

    def start(self, params: Any, support: Examples, key: jax.Array) -> Weights:
        kernel = jnp.zeros((support.inputs.shape[1], support.ways or 1), support.inputs.dtype)
        return {"kernel": kernel, "bias": kernel[0]}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return Linear().apply(fitted, features)

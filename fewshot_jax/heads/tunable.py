"""Cosine heads with weights for an inner loop. Before any step, all are `Cosine`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.linear import Linear, Weights
from fewshot_jax.heads.prototypes import Cosine, class_means, unit
from fewshot_jax.task import Examples


@dataclasses.dataclass(frozen=True)
class FromDirections(Head):
    """A linear head on unit features that starts from the class means' directions (Dhillon et al., 2020)."""

    name = Linear.name
    scale: float

    def start(self, params: Any, support: Examples, key: jax.Array) -> Weights:
        directions = unit(class_means(support))
        return {"kernel": directions.T, "bias": jnp.zeros_like(directions[:, 0])}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return self.scale * Linear().apply(fitted, unit(features))


@dataclasses.dataclass(frozen=True)
class Directions(Head):
    """Cosines to a vector for each class (Chen et al., 2019), which starts at the class's mean."""

    name = "directions"
    scale: float

    def start(self, params: Any, support: Examples, key: jax.Array) -> Weights:
        return {"kernel": unit(class_means(support)).T}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return Cosine(self.scale).apply(unit(fitted["kernel"].T), features)


@dataclasses.dataclass(frozen=True)
class Aligned(Head):
    """Cosines to the class means, after a linear map that starts as the identity (Li et al., 2022)."""

    name = "aligned"
    scale: float

    def start(self, params: Any, support: Examples, key: jax.Array) -> Weights:
        features = support.inputs
        return {"alignment": jnp.eye(features.shape[1], dtype=features.dtype)}

    def fit(self, weights: Weights, support: Examples) -> Weights:
        return weights | {"directions": unit(class_means(support) @ weights["alignment"])}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return Cosine(self.scale).apply(fitted["directions"], features @ fitted["alignment"])

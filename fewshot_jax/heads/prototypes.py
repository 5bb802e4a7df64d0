"""Heads that compare a query with each class's mean feature."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import Head, Tuned
from fewshot_jax.task import Examples


def class_means(support: Examples) -> jax.Array:
    """[ways, ...]; zero for a label that no example has."""
    membership = support.membership.astype(support.inputs.dtype)
    # Full precision keeps a lone example exactly equal to its prototype on every device.
    totals = jnp.tensordot(membership.T, support.inputs, 1, precision="highest")
    return totals / jnp.maximum(membership.sum(axis=0), 1).reshape(-1, *[1] * (totals.ndim - 1))


def distances(points: jax.Array, centres: jax.Array, squared: bool) -> jax.Array:
    """Euclidean distances: [n, d], [m, d] -> [n, m]."""
    squares = jnp.square(points[:, None] - centres).sum(axis=-1)
    return squares if squared else _root(squares)


def _root(squares: jax.Array, at_zero: float = 0) -> jax.Array:
    # The root has no derivative at 0, and an epsilon under it gives a huge second one. So skip zeros.
    zero = squares == 0
    return jnp.where(zero, at_zero, jnp.sqrt(jnp.where(zero, 1, squares)))


@dataclasses.dataclass(frozen=True)
class Prototypes(Head):
    """Logits are negative distances to the class means (Snell et al., 2017).

    Attributes:
        length: If above 0, every feature is first scaled to this length.
    """

    name = "prototype"
    squared: bool = True
    stop_gradient: bool = False
    length: float = 0.0

    def __post_init__(self) -> None:
        if not self.length >= 0:
            raise UserError(f"The features' length is {self.length}, but must be 0 or more.")

    def read(self, outputs: jax.Array) -> jax.Array:
        features = super().read(outputs)
        return self.length * unit(features) if self.length else features

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        means = class_means(support)
        return jax.lax.stop_gradient(means) if self.stop_gradient else means

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        return -distances(features, fitted, self.squared)


@dataclasses.dataclass(frozen=True)
class Cosine(Head):
    """Logits are cosines to the class means: NIL testing (Raghu et al., 2020; Oh et al., 2021)."""

    name = "nil"
    scale: float = 1.0

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        return unit(class_means(support))

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        return self.scale * unit(features) @ fitted.T


@dataclasses.dataclass(frozen=True)
class LearnedCosine(Tuned):
    """`Cosine`, with a scale that training may tune (Chen et al., 2021)."""

    name = Cosine.name
    tuned = ("scale",)
    scale: float = 10.0

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        return weights["scale"] * unit(class_means(support))

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        return Cosine().apply(fitted, features)


@dataclasses.dataclass(frozen=True)
class CentredPrototypes(Head):
    """SimpleShot (Wang et al., 2019): `Prototypes`, on directions from the training images' mean feature."""

    name = "centred"
    centred = True
    scale: float = 10.0

    def fit(self, weights: Any, support: Examples) -> tuple[jax.Array, jax.Array]:
        return weights["centre"], class_means(support.with_inputs(unit(support.inputs - weights["centre"])))

    def apply(self, fitted: tuple[jax.Array, jax.Array], features: jax.Array) -> jax.Array:
        return -self.scale * distances(unit(features - fitted[0]), fitted[1], squared=True)


def unit(vectors: jax.Array) -> jax.Array:
    """Scales each row to length 1, unless it is zero."""
    return vectors / _root(jnp.square(vectors).sum(axis=-1, keepdims=True), at_zero=1)

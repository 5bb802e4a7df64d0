"""A head turns features and support labels into a predictor."""

import abc
from typing import Any, ClassVar

import jax

from fewshot_jax.task import Examples


class Head(abc.ABC):
    """In the order of use: `init` once; `start` and `fit` for each task; `apply` for its queries."""

    name: ClassVar[str]  # The `predictor` column of results.

    def init(self, key: jax.Array, support: Examples) -> Any:
        """The meta-learned parameters. Here and below, inputs are features [n, d]."""
        return {}

    def start(self, params: Any, ways: int | None) -> Any:
        """The weights that an inner loop starts from."""
        return params

    def fit(self, weights: Any, support: Examples) -> Any:
        """All that `apply` needs."""
        return weights

    @abc.abstractmethod
    def apply(self, fitted: Any, features: jax.Array) -> jax.Array:
        """[n, d] -> [n, outputs]"""

"""A head turns features and support labels into a predictor."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax

from fewshot_jax.errors import UserError
from fewshot_jax.task import Examples


class Head(abc.ABC):
    """In order of use: `init` once; `start`, `condition` and `fit` for each task; `apply` for queries."""

    name: ClassVar[str]  # The `predictor` column of results.
    per_label: ClassVar[bool] = False  # Whether each label has meta-learned weights of its own.

    def init(self, key: jax.Array, support: Examples) -> Any:
        """The meta-learned parameters. Here and below, inputs are features [n, d]."""
        if support.ways is None:
            raise UserError(
                f"The {type(self).__name__} head needs classes: for regression, use a linear one."
            )
        return {}

    def start(self, params: Any, ways: int | None) -> Any:
        """The weights that an inner loop starts from."""
        return params

    def condition(self, weights: Any, support: Callable[[], Examples], key: jax.Array) -> Any:
        """The same, for a head that starts from the support features. Calling `support` computes them."""
        return weights

    def fit(self, weights: Any, support: Examples) -> Any:
        """All that `apply` needs."""
        return weights

    @abc.abstractmethod
    def apply(self, fitted: Any, features: jax.Array) -> jax.Array:
        """[n, d] -> [n, outputs]"""

    def penalty(self, first: Any, last: Any, support: Examples) -> jax.Array | float:
        """What training adds to the queries' loss, given the weights before and after the steps."""
        return 0.0

    def for_testing(self) -> "Head":
        return self

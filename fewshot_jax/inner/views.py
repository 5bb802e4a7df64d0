"""What each inner step sees of the support set."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from fewshot_jax.task import Examples


@dataclasses.dataclass(frozen=True)
class View:
    """This one is the whole support set, every time."""

    needs_inputs: ClassVar[bool] = False  # Otherwise it gets the outputs of the frozen components.

    def __call__(self, support: Examples, key: jax.Array) -> tuple[Examples, Examples | None]:
        """The examples that the head is fitted to, and those that the loss scores if they are others."""
        return support, None


@dataclasses.dataclass(frozen=True)
class Minibatch(View):
    """At most `size` examples, drawn anew for each step."""

    size: int

    def __call__(self, support: Examples, key: jax.Array) -> tuple[Examples, None]:
        if len(support.targets) <= self.size:
            return support, None
        draws = jax.random.uniform(key, support.kept.shape)[
            jnp.cumsum(support.kept) - 1
        ]  # Padding uses none.
        rows = jnp.argsort(draws - support.kept)[: self.size]
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], support), None

"""One few-shot task, and how answers to it are scored."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from fewshot_jax import targets
from fewshot_jax.targets.base import Metrics, Outputs, Target

__all__ = ["Examples", "Metrics", "Outputs", "Task", "score"]


@flax.struct.dataclass
class Examples:
    """Inputs with their targets. Padding must influence nothing.

    Attributes:
        inputs: [n, ...]
        targets: [n, ...], as `target` describes them.
        mask: bool [n], False for padding. None if there is no padding.
        ways: The number of labels, counting any that no example has. None if the target has no classes.
        target: The kind of the targets. By default it is classes if there are `ways`, and else real values.
        names: int [ways, length], the tokens of each label's name, if the target is `Names`.
    """

    inputs: jax.Array
    targets: jax.Array
    mask: jax.Array | None = None
    ways: int | None = flax.struct.field(pytree_node=False, default=None)
    target: Target = flax.struct.field(pytree_node=False, default=None)
    names: jax.Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", self.target or targets.default(self.ways))

    def with_inputs(self, inputs: jax.Array) -> Examples:
        """The same examples with other inputs [n, ...], such as their features."""
        return dataclasses.replace(self, inputs=inputs)

    @property
    def kept(self) -> jax.Array:
        """bool [n]: which examples are not padding."""
        return jnp.ones(len(self.targets), bool) if self.mask is None else self.mask

    @property
    def membership(self) -> jax.Array:
        """bool [n, ways]: which class each example has. Padding has none."""
        assert self.ways is not None, "Only classification has classes."
        return (self.targets[:, None] == jnp.arange(self.ways)) & self.kept[:, None]

    @property
    def present(self) -> jax.Array:
        """bool [ways]: which labels occur."""
        return self.membership.any(axis=0)


@flax.struct.dataclass
class Task:
    """A support set to learn from, and queries to answer."""

    support: Examples
    query: Examples

    def with_inputs(self, support: jax.Array, query: jax.Array) -> Task:
        """The same task with other inputs."""
        return Task(self.support.with_inputs(support), self.query.with_inputs(query))

    def map_inputs(self, function: Callable[[Any], Any]) -> Task:
        """The same task, with `function` of each part's inputs."""
        return self.with_inputs(function(self.support.inputs), function(self.query.inputs))

    def pooled(self) -> Examples:
        """The support examples followed by the queries."""
        parts = (self.support, self.query)
        padded = any(part.mask is not None for part in parts)
        return dataclasses.replace(
            self.support,
            inputs=jnp.concatenate([part.inputs for part in parts]),
            targets=jnp.concatenate([part.targets for part in parts]),
            mask=jnp.concatenate([part.kept for part in parts]) if padded else None,
        )


def score(outputs: Outputs, examples: Examples) -> Metrics:
    """The mean `loss` and the target's other scalar metrics, such as `accuracy`."""
    loss = examples.target.losses(outputs, examples.targets).mean(where=examples.mask)
    return {"loss": loss} | examples.target.metrics(outputs, examples)

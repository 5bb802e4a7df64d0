"""A backbone is a sequence of named Flax modules."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax

from fewshot_jax.nets.norm import STATISTICS

Tree = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Components run in order, each called as `module(inputs, mask)`.

    Parameters and statistics are dictionaries keyed by component, so any stretch can run alone.
    """

    components: tuple[tuple[str, nn.Module], ...]

    @classmethod
    def of(cls, **components: nn.Module) -> Self:
        return cls(tuple(components.items()))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.components)

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` components, and the rest."""
        return type(self)(self.components[:count]), type(self)(self.components[count:])

    def init(self, key: jax.Array, inputs: jax.Array) -> tuple[Tree, Tree, jax.Array]:
        """Returns the parameters, the initial statistics and the outputs."""
        params, statistics = {}, {}
        for index, (name, module) in enumerate(self.components):
            inputs, variables = module.init_with_output(jax.random.fold_in(key, index), inputs, None)
            params[name], statistics[name] = variables.get("params", {}), variables.get(STATISTICS, {})
        return params, statistics, inputs

    def measure(self, params: Tree, inputs: jax.Array, mask: jax.Array | None) -> tuple[jax.Array, Tree]:
        """Normalises by the statistics of these inputs; returns the outputs and those statistics."""
        statistics = {}
        for name, module in self.components:
            inputs, measured = module.apply({"params": params[name]}, inputs, mask, mutable=STATISTICS)
            statistics[name] = measured.get(STATISTICS, {})
        return inputs, statistics

    def apply(self, params: Tree, statistics: Tree, inputs: jax.Array) -> jax.Array:
        """Normalises by the given statistics, so each output depends on its own input alone."""
        for name, module in self.components:
            variables = {"params": params[name], STATISTICS: statistics[name]}
            inputs = module.apply(variables, inputs, None, mutable=False)  # type: ignore[assignment]
        return inputs

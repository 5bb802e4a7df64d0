"""A backbone is a sequence of named Flax modules."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax

from fewshot_jax.errors import UserError
from fewshot_jax.nets.norm import STATISTICS

Tree = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Components run in order, each called as `module(inputs, mask)`.

    Parameters and statistics are dictionaries keyed by component, so any stretch can run alone.

    Attributes:
        frozen: Components whose parameters get no gradient.
        weights: Gives the parameters to start from, in place of random ones.
        normalises: Whether any component may measure statistics of its batch.
        architecture: Of a pretrained network.
    """

    components: tuple[tuple[str, nn.Module], ...]
    frozen: tuple[str, ...] = ()
    weights: Callable[[], Tree] | None = None
    normalises: bool = True
    architecture: Any = None

    @classmethod
    def of(cls, **components: nn.Module) -> Self:
        return cls(tuple(components.items()))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.components)

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` components, and the rest."""
        before, after = self.components[:count], self.components[count:]
        return self._stretch(before), self._stretch(after)

    def singly(self) -> list[Self]:
        return [self._stretch((component,)) for component in self.components]

    def own(self, params: Tree) -> Tree:
        """The components' share of a learner's parameters."""
        return {name: params[name] for name in self.names}

    def confine(self, patterns: tuple[str, ...]) -> tuple[str, ...]:
        """A method's `adapts` without the frozen components, which then run once and not in each step."""
        if not self.frozen:
            return patterns
        free = [name for name in self.names if name not in self.frozen]
        confined = []
        for pattern in patterns:
            if pattern == "*":
                confined += [*free, "head"]
            elif pattern.startswith("*/"):
                confined += [name + pattern for name in free]
            elif pattern.split("/")[0] not in self.frozen:
                confined.append(pattern)
        if patterns and not confined:
            raise UserError(f"{', '.join(patterns)} is frozen in this backbone: adapt {', '.join(free)}.")
        return tuple(confined)

    def init(self, key: jax.Array, inputs: jax.Array) -> tuple[Tree, Tree, jax.Array]:
        """Returns the parameters, the initial statistics, and outputs that are good for their shape."""
        params, statistics = {}, {}
        for index, (name, module) in enumerate(self.components):
            inputs, variables = module.init_with_output(jax.random.fold_in(key, index), inputs, None)
            params[name], statistics[name] = variables.get("params", {}), variables.get(STATISTICS, {})
        if self.weights is not None:
            params = jax.tree.map(
                lambda like, weight: weight.astype(like.dtype, copy=False), params, self.weights()
            )
        return params, statistics, inputs

    def measure(self, params: Tree, inputs: jax.Array, mask: jax.Array | None) -> tuple[jax.Array, Tree]:
        """Normalises by the statistics of these inputs; returns the outputs and those statistics."""
        statistics = {}
        for name, module in self.components:
            variables = {"params": self._guarded(params, name)}
            inputs, measured = module.apply(variables, inputs, mask, mutable=STATISTICS)
            statistics[name] = measured.get(STATISTICS, {})
        return inputs, statistics

    def apply(self, params: Tree, statistics: Tree, inputs: jax.Array) -> jax.Array:
        """Normalises by the given statistics, so each output depends on its own input alone."""
        for name, module in self.components:
            variables = {"params": self._guarded(params, name), STATISTICS: statistics.get(name, {})}
            inputs = module.apply(variables, inputs, None, mutable=False)  # type: ignore[assignment]
        return inputs

    def _stretch(self, components: tuple[tuple[str, nn.Module], ...]) -> Self:
        return dataclasses.replace(self, components=components, weights=None)

    def _guarded(self, params: Tree, name: str) -> Tree:
        return jax.lax.stop_gradient(params[name]) if name in self.frozen else params[name]

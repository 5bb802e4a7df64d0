"""The outer optimiser, as values that can be compared."""

import dataclasses
import functools
from typing import Any

import optax

from fewshot_jax.errors import require_choice

_OPTIMIZERS = {"adam": optax.adam, "sgd": optax.sgd, "momentum": functools.partial(optax.sgd, momentum=0.9)}


@dataclasses.dataclass(frozen=True)
class LearningRate:
    """From `start`, it halves every `steps` (never if 0), or reaches a hundredth after them."""

    start: float
    decay: str
    steps: int

    def __post_init__(self) -> None:
        require_choice("train.decay", self.decay, ("halve", "cosine", "linear"))

    def build(self) -> optax.ScalarOrSchedule:
        if self.decay == "cosine":
            return optax.cosine_decay_schedule(self.start, self.steps, alpha=0.01)
        if self.decay == "linear":
            return optax.linear_schedule(self.start, self.start / 100, self.steps)
        return optax.exponential_decay(self.start, self.steps, 0.5) if self.steps else self.start


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """One of optax's, over parameters that are keyed by component.

    Attributes:
        frozen: Components that get no optimiser state, and not even a gradient that was estimated from noise.
        own_rates: Components that start from another learning rate, with that rate.
    """

    name: str
    rate: LearningRate
    weight_decay: float = 0.0
    frozen: tuple[str, ...] = ()
    own_rates: tuple[tuple[str, float], ...] = ()

    def __post_init__(self) -> None:
        require_choice("train.optimizer", self.name, _OPTIMIZERS)

    def build(self) -> optax.GradientTransformation:
        shared = self._at(self.rate)
        if not (self.frozen or self.own_rates):
            return shared
        own = {name: self._at(dataclasses.replace(self.rate, start=rate)) for name, rate in self.own_rates}

        def labels(params: dict[str, Any]) -> dict[str, Any]:
            return {name: name if name in own else str(name in self.frozen) for name in params}

        return optax.partition({"False": shared, "True": optax.set_to_zero(), **own}, labels)

    def _at(self, rate: LearningRate) -> optax.GradientTransformation:
        optimizer = _OPTIMIZERS[self.name](rate.build())
        if not self.weight_decay:
            return optimizer
        if self.name == "adam":
            return optax.adamw(rate.build(), weight_decay=self.weight_decay)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), optimizer)

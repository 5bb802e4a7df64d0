"""A head turns features and support labels into a predictor."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from fewshot_jax.errors import require_positive
from fewshot_jax.targets import Classes, Target
from fewshot_jax.task import Examples, Outputs, Task, score


def in_full_precision(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def precise(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return method(*args, **kwargs)

    return precise


class Head(abc.ABC):
    """Most heads write only `fit` and `apply`. In every method, the examples' inputs are features [n, d].

    `init` runs once, `start` and `fit` for each task, and `apply` for its queries.
    """

    name: ClassVar[str]  # The `predictor` column of results. By default the class's name.
    targets: ClassVar[tuple[type[Target], ...]] = (Classes,)  # The kinds that it accepts.
    per_label: ClassVar[bool] = False  # Whether its parameters have the labels on their last axis.
    spatial: ClassVar[bool] = False  # Whether its features are maps [n, h, w, channels].
    centred: ClassVar[bool] = False  # Whether its parameters are a `centre`: the mean training feature.
    positive: ClassVar[tuple[str, ...]] = ()  # Its attributes that must be above 0.
    fit_cost: ClassVar[int] = 1  # Roughly, beside solving one linear system in the examples.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Every head multiplies in full precision. A GPU's default, TF32, is too coarse for their solvers."""
        super().__init_subclass__(**kwargs)
        if "apply" in vars(cls) and not hasattr(cls, "name"):
            cls.name = cls.__name__
        for name in ("fit", "apply", "objective"):
            if name in vars(cls):
                setattr(cls, name, in_full_precision(vars(cls)[name]))

    def __post_init__(self) -> None:
        require_positive(self, *self.positive)

    def read(self, outputs: jax.Array) -> jax.Array:
        """The backbone's outputs as this head's features."""
        if not self.spatial:
            return outputs.reshape(outputs.shape[0], -1)
        return outputs if outputs.ndim == 4 else outputs.reshape(outputs.shape[0], 1, 1, -1)

    def first_view(self, features: jax.Array) -> jax.Array:
        """[n, d] -> the backbone's usual features, without any values that only this head asked for."""
        return features

    def init(self, key: jax.Array, support: Examples) -> Any:
        """The meta-learned parameters."""
        return {}

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        """This task's weights, which an inner loop may go on to change."""
        return params

    def fit(self, weights: Any, support: Examples) -> Any:
        """All that `apply` needs, as a pytree of arrays."""
        return weights

    @abc.abstractmethod
    def apply(self, fitted: Any, features: jax.Array) -> Outputs:
        """The outputs for features [m, d]: logits [m, ways] if the targets are classes."""

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        """The scalar that training minimises, given the outputs for the queries."""
        return score(outputs, features.query)["loss"]

    def for_testing(self) -> Head:
        """Its form without training's noise."""
        return self


@dataclasses.dataclass(frozen=True)
class Tuned(Head):
    """A head whose weights are its own positive attributes that `tuned` names.

    Attributes:
        learned: Whether training tunes them. Otherwise the head has no parameters, and fits any backbone.
    """

    tuned: ClassVar[tuple[str, ...]]
    learned: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        require_positive(self, *self.tuned, *self.positive)

    def init(self, key: jax.Array, support: Examples) -> Any:
        return {name: jnp.zeros((), support.inputs.dtype) for name in self.tuned if self.learned}

    def start(self, params: Any, support: Examples, key: jax.Array) -> dict[str, jax.Array]:
        logs = params if self.learned else dict.fromkeys(self.tuned, 0.0)
        return {name: getattr(self, name) * jnp.exp(logs[name]) for name in self.tuned}

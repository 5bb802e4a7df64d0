"""A head turns features and support labels into a predictor."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError, require_positive
from fewshot_jax.task import Examples, Outputs, Task, score


def _in_full_precision(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def precise(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return method(*args, **kwargs)

    return precise


class Head(abc.ABC):
    """In order of use: `init` once; `start`, `condition` and `fit` for each task; `apply` for queries."""

    name: ClassVar[str]  # The `predictor` column of results. By default the class's name.
    per_label: ClassVar[bool] = False  # Whether each label has meta-learned weights of its own.
    classifies: ClassVar[bool] = True
    regresses: ClassVar[bool] = False
    spatial: ClassVar[bool] = False  # Whether its features are maps [n, h, w, channels], and not [n, d].
    centred: ClassVar[bool] = False  # Whether its weights get a `centre`: the training images' mean feature.
    positive: ClassVar[tuple[str, ...]] = ()  # Its attributes that must be above 0.
    fit_cost: ClassVar[int] = 1  # Roughly, beside solving one linear system in the examples.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Every head multiplies in full precision. A GPU's default, TF32, is too coarse for their solvers."""
        super().__init_subclass__(**kwargs)
        if "apply" in vars(cls) and not hasattr(cls, "name"):
            cls.name = cls.__name__
        for name in ("fit", "apply", "objective"):
            if name in vars(cls):
                setattr(cls, name, _in_full_precision(vars(cls)[name]))

    def __post_init__(self) -> None:
        require_positive(self, *self.positive)

    def read(self, outputs: jax.Array) -> jax.Array:
        """The backbone's outputs as this head's features."""
        if not self.spatial:
            return outputs.reshape(len(outputs), -1)
        return outputs if outputs.ndim == 4 else outputs.reshape(len(outputs), 1, 1, -1)

    def init(self, key: jax.Array, support: Examples) -> Any:
        """The meta-learned parameters. Here and below, inputs are features."""
        if support.ways is None and not self.regresses:
            raise UserError(
                f"The {type(self).__name__} head needs classes: for regression, use a linear one."
            )
        if support.ways is not None and not self.classifies:
            raise UserError(f"The {type(self).__name__} head is for regression: give it real targets.")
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
    def apply(self, fitted: Any, features: jax.Array) -> Outputs: ...

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        """What training minimises, given the outputs for the queries."""
        return score(outputs, features.query)["loss"]

    def penalty(self, first: Any, last: Any, support: Examples) -> jax.Array | float:
        """What training adds to that, given the weights before and after the steps."""
        return 0.0

    def for_testing(self) -> "Head":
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
        super().init(key, support)
        return {name: jnp.zeros((), support.inputs.dtype) for name in self.tuned if self.learned}

    def start(self, params: Any, ways: int | None) -> dict[str, jax.Array]:
        logs = params if self.learned else dict.fromkeys(self.tuned, 0.0)
        return {name: getattr(self, name) * jnp.exp(logs[name]) for name in self.tuned}

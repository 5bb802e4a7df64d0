"""The options of an inner loop, which every method that has one shares."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from fewshot_jax import heads, inner
from fewshot_jax.learners import Composed
from fewshot_jax.nets import Backbone

EVERYTHING = ("*",)
BODY = ("early", "penult")

Method = Callable[..., Composed]


@dataclasses.dataclass(frozen=True)
class Stepping:
    """What such a method is given, besides its own options.

    Attributes:
        adapts: Components, or patterns over parameter paths.
        steps, test_steps: The gradient steps in training, and in testing if those differ.
        rate: Their learning rate.
    """

    backbone: Backbone
    norm: str = "support"
    _: dataclasses.KW_ONLY
    adapts: tuple[str, ...] = EVERYTHING
    steps: int = 5
    test_steps: int | None = None
    rate: float = 0.01

    def compose(
        self,
        head: heads.Head,
        update: inner.Update,
        meta_gradient: inner.MetaGradient = inner.unrolled,
        kind: type[Composed] = Composed,
        **parts: Any,
    ) -> Composed:
        """The learner with these options. `parts` are further fields of `kind`."""
        loop = inner.InnerLoop(self.steps, update, meta_gradient)
        return kind(
            self.backbone, head, self.adapts, loop, norm=self.norm, test_steps=self.test_steps, **parts
        )


def stepping(fixed: tuple[str, ...] = (), **defaults: Any) -> Callable[[Method], Method]:
    """Turns `f(given: Stepping, *, own options)` into a method `f(backbone, norm, *, all options)`.

    Args:
        fixed: The options of `Stepping` that the method does not offer.
        defaults: Its own defaults for them.
    """
    shared = inspect.signature(Stepping).parameters

    def decorate(function: Method) -> Method:
        offered = [
            each.replace(default=defaults.get(name, each.default))
            for name, each in shared.items()
            if name not in fixed
        ]
        signature = inspect.Signature([*offered, *list(inspect.signature(function).parameters.values())[1:]])

        @functools.wraps(function)
        def method(*args: Any, **kwargs: Any) -> Composed:
            given = signature.bind(*args, **kwargs).arguments
            options = {name: given.pop(name) for name in shared if name in given}
            return function(Stepping(**defaults | options), **given)

        method.__signature__ = signature  # type: ignore[attr-defined]
        return method

    return decorate

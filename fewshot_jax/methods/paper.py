"""NP-MAML and its paper's baselines. configs/ has that paper's settings."""

import functools
from collections.abc import Callable
from typing import Any

from fewshot_jax import heads, inner
from fewshot_jax.errors import require_choice
from fewshot_jax.learners.composed import Composed
from fewshot_jax.methods.options import BODY, Method, Stepping, stepping
from fewshot_jax.nets import Backbone


def maml_with(
    update: Callable[[float], inner.Update], head: heads.Head | None = None, **defaults: Any
) -> Method:
    """A method with MAML's options, but its own update, made from the rate, and perhaps its own head."""

    @stepping()
    def method(given: Stepping, *, first_order: bool = False) -> Composed:
        meta_gradient = inner.first_order if first_order else inner.unrolled
        return given.compose(head or heads.Linear(), update(given.rate), meta_gradient)

    return functools.partial(method, **defaults)


# MAML (Finn et al., 2017): gradient steps on the support set's loss, under a linear head.
maml = maml_with(inner.SGD)
# ANIL (Raghu et al., 2020) adapts only the head, BOIL (Oh et al., 2021) only the body.
anil = functools.partial(maml, adapts=("head",))
boil = functools.partial(maml, adapts=BODY, steps=1, rate=0.5)
boil4 = functools.partial(boil, adapts=("penult",))
# UnicornMAML (Ye & Chao, 2022), without pretraining: MAML from one head vector for all classes.
unicorn_maml = maml_with(inner.SGD, heads.SharedVector(), first_order=True)


def protonet(
    backbone: Backbone, norm: str = "support", *, squared: bool = True, length: float = 0.0
) -> Composed:
    """Prototypical networks (Snell et al., 2017): the nearest class mean, with no inner loop."""
    return Composed(backbone, heads.Prototypes(squared, length=length), norm=norm)


@stepping(adapts=BODY, steps=1, rate=0.5)
def npmaml(
    given: Stepping,
    *,
    squared: bool = False,
    pairs: str = "mean",
    prototypes: str = "before",
    stop_gradient: str = "inner",
    points: str = "examples",
    own_class: bool = False,
    inner_loss: str = "repulsion",
    rates: str = "fixed",
    radius: float = 0.0,
    length: float = 0.0,
) -> Composed:
    """NP-MAML: a step that pushes the classes apart (Eq. 12), then the nearest prototype (Eq. 11).

    `squared` to `own_class` are the readings that those equations leave open. The rest go beyond the paper.

    Args:
        squared: Whether the distance in both equations is squared.
        pairs: Eq. 12 takes the `mean` over its pairs, or their `sum` divided by the shots.
        prototypes: Eq. 11's come from the body `before` or `after` the step.
        stop_gradient: The prototypes are constants in Eq. 12 (`inner`), Eq. 11 (`outer`), `both` or `none`.
        points: Eq. 12 measures from the support `examples` or from the class `means`.
        own_class: Whether Eq. 12 also pushes a point from its own prototype.
        inner_loss: Eq. 12's `repulsion`, or the support set's `cross_entropy` under Eq. 11.
        rates: The rate is `fixed`, or is learned for `all` weights, each `tensor` or each `weight`.
        radius: If above 0, the step is no longer than a learned radius that starts at this.
        length: If above 0, both equations see the features scaled to this length.
    """
    require_choice("method.inner_loss", inner_loss, ("repulsion", "cross_entropy"))
    require_choice("method.rates", rates, ("fixed", "all", "tensor", "weight"))
    require_choice("method.pairs", pairs, ("mean", "sum"))
    require_choice("method.prototypes", prototypes, ("before", "after"))
    require_choice("method.stop_gradient", stop_gradient, ("inner", "outer", "both", "none"))
    require_choice("method.points", points, ("examples", "means"))
    repulsion = inner.Repulsion(
        squared=squared,
        average=pairs == "mean",
        stop_gradient=stop_gradient in ("inner", "both"),
        from_means=points == "means",
        own_class=own_class,
    )
    update = inner.SGD(given.rate) if rates == "fixed" else inner.LearnedRates(given.rate, rates)
    return given.compose(
        heads.Prototypes(squared, stop_gradient=stop_gradient in ("outer", "both"), length=length),
        inner.Bounded(update, radius) if radius else update,
        inner_loss=repulsion if inner_loss == "repulsion" else inner.prediction_error,
        fit_before=prototypes == "before",
    )


npmaml4 = functools.partial(npmaml, adapts=("penult",))

METHODS: dict[str, Callable[..., Composed]] = {
    "npmaml": npmaml,
    "npmaml4": npmaml4,
    "maml": maml,
    "anil": anil,
    "boil": boil,
    "boil4": boil4,
    "protonet": protonet,
    "unicorn_maml": unicorn_maml,
}

"""Methods that differ from MAML in their meta-gradient."""

import dataclasses
import functools
import math
from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.errors import UserError
from fewshot_jax.methods.composed import Composed
from fewshot_jax.methods.paper import EVERYTHING, maml
from fewshot_jax.nets import Backbone

fomaml = functools.partial(maml, first_order=True)


def reptile(
    backbone: Backbone,
    norm: str = "support",
    *,
    steps: int = 8,
    test_steps: int | None = None,
    rate: float = 0.001,
    adam: bool = True,
    batch: int = 10,
) -> Composed:
    """Reptile (Nichol et al., 2018): the start moves towards where minibatch steps on a task end.

    The steps are Adam's without momentum, or else SGD's. Adam starts anew for each task.
    """
    if batch < 1:
        raise UserError(f"method.batch is {batch}, but must be at least 1.")
    loop = inner.InnerLoop(steps, inner.adam(rate, b1=0) if adam else inner.SGD(rate), inner.Reptile())
    view = inner.Minibatch(batch)
    return Composed(backbone, heads.Linear(), EVERYTHING, loop, norm=norm, test_steps=test_steps, view=view)


def imaml(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = EVERYTHING,
    steps: int = 10,
    test_steps: int | None = None,
    rate: float = 0.01,
    strength: float = 0.5,
    solver: str = "cg",
    iterations: int = 5,
) -> Composed:
    """iMAML (Rajeswaran et al., 2019): implicit gradients, by `cg` or a `neumann` series."""
    loop = inner.InnerLoop(steps, inner.SGD(rate), inner.Implicit(strength, solver, iterations, rate))
    return Composed(backbone, heads.Linear(), adapts, loop, norm=norm, test_steps=test_steps)


def forward_mode(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = EVERYTHING,
    steps: int = 5,
    test_steps: int | None = None,
    rate: float = 0.01,
    stages: int = 2,
) -> Composed:
    """A step size for each of `stages` runs of steps, learned in forward mode (Micaelli & Storkey, 2021)."""
    if stages < 1:
        raise UserError(f"method.stages is {stages}, but must be at least 1.")
    rates = inner.LearnedRates(rate, "all", stages, max(1, math.ceil(steps / stages)), positive=True)
    loop = inner.InnerLoop(steps, rates, inner.ForwardMode())
    return Composed(backbone, heads.Linear(), adapts, loop, norm=norm, test_steps=test_steps)


def es_maml(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = EVERYTHING,
    steps: int = 1,
    test_steps: int | None = None,
    rate: float = 0.01,
    pairs: int = 8,
    sigma: float = 0.01,
) -> Composed:
    """ES-MAML (Song et al., 2020), with gradient steps inside and evolution strategies outside."""
    loop = inner.InnerLoop(steps, inner.SGD(rate), inner.EvolutionStrategies(pairs, sigma))
    return Composed(backbone, heads.Linear(), adapts, loop, norm=norm, test_steps=test_steps)


def evograd(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = EVERYTHING,
    steps: int = 5,
    test_steps: int | None = None,
    rate: float = 0.01,
    sigma: float = 0.001,
    temperature: float = 0.05,
    floor: float = 0.0,
) -> Composed:
    """First-order MAML whose support examples get weights that EvoGrad learns (Bohdal et al., 2021)."""
    learner = fomaml(backbone, norm, adapts=adapts, steps=steps, test_steps=test_steps, rate=rate)
    return _weighing_examples(learner, inner.EvoGrad(sigma, temperature), floor)


def hyperdistill(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = EVERYTHING,
    steps: int = 5,
    test_steps: int | None = None,
    rate: float = 0.01,
    decay: float = 0.99,
    refit_every: int = 50,
    floor: float = 0.0,
) -> Composed:
    """First-order MAML whose support examples get weights that HyperDistill learns (Lee et al., 2022)."""
    learner = fomaml(backbone, norm, adapts=adapts, steps=steps, test_steps=test_steps, rate=rate)
    return _weighing_examples(learner, inner.HyperDistill(decay, refit_every), floor)


def _weighing_examples(learner: Composed, meta_gradient: inner.MetaGradient, floor: float) -> Composed:
    loop = dataclasses.replace(learner.inner, meta_gradient=meta_gradient)
    return dataclasses.replace(learner, inner=loop, inner_loss=inner.ExampleWeights(floor))


METHODS: dict[str, Callable[..., Composed]] = {
    "fomaml": fomaml,
    "reptile": reptile,
    "imaml": imaml,
    "forward_mode": forward_mode,
    "es_maml": es_maml,
    "evograd": evograd,
    "hyperdistill": hyperdistill,
}

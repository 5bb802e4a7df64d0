"""Methods that differ from MAML in their meta-gradient."""

import functools
import math
from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.errors import UserError
from fewshot_jax.learners.composed import Composed
from fewshot_jax.methods.options import Stepping, stepping
from fewshot_jax.methods.paper import maml

fomaml = functools.partial(maml, first_order=True)


@stepping(fixed=("adapts",), steps=8, rate=0.001)
def reptile(given: Stepping, *, adam: bool = True, batch: int = 10) -> Composed:
    """Reptile (Nichol et al., 2018): the start moves towards where minibatch steps on a task end.

    The steps are Adam's without momentum, or else SGD's. Adam starts anew for each task.
    """
    if batch < 1:
        raise UserError(f"method.batch is {batch}, but must be at least 1.")
    update = inner.adam(given.rate, b1=0) if adam else inner.SGD(given.rate)
    return given.compose(heads.Linear(), update, inner.Reptile(), view=inner.Minibatch(batch))


@stepping(steps=10)
def imaml(given: Stepping, *, strength: float = 0.5, solver: str = "cg", iterations: int = 5) -> Composed:
    """iMAML (Rajeswaran et al., 2019): implicit gradients, by `cg` or a `neumann` series."""
    return given.compose(
        heads.Linear(), inner.SGD(given.rate), inner.Implicit(strength, solver, iterations, given.rate)
    )


@stepping()
def forward_mode(given: Stepping, *, stages: int = 2) -> Composed:
    """A step size for each of `stages` runs of steps, learned in forward mode (Micaelli & Storkey, 2021)."""
    if stages < 1:
        raise UserError(f"method.stages is {stages}, but must be at least 1.")
    rates = inner.LearnedRates(
        given.rate, "all", stages, max(1, math.ceil(given.steps / stages)), positive=True
    )
    return given.compose(heads.Linear(), rates, inner.ForwardMode())


@stepping(steps=1)
def es_maml(given: Stepping, *, pairs: int = 8, sigma: float = 0.01) -> Composed:
    """ES-MAML (Song et al., 2020), with gradient steps inside and evolution strategies outside."""
    return given.compose(heads.Linear(), inner.SGD(given.rate), inner.EvolutionStrategies(pairs, sigma))


@stepping()
def evograd(
    given: Stepping, *, sigma: float = 0.001, temperature: float = 0.05, floor: float = 0.0
) -> Composed:
    """First-order MAML whose support examples get weights that EvoGrad learns (Bohdal et al., 2021)."""
    return given.compose(
        heads.Linear(),
        inner.SGD(given.rate),
        inner.EvoGrad(sigma, temperature),
        inner_loss=inner.ExampleWeights(floor),
    )


@stepping()
def hyperdistill(
    given: Stepping, *, decay: float = 0.99, refit_every: int = 50, floor: float = 0.0
) -> Composed:
    """First-order MAML whose support examples get weights that HyperDistill learns (Lee et al., 2022)."""
    return given.compose(
        heads.Linear(),
        inner.SGD(given.rate),
        inner.HyperDistill(decay, refit_every),
        inner_loss=inner.ExampleWeights(floor),
    )


METHODS: dict[str, Callable[..., Composed]] = {
    "fomaml": fomaml,
    "reptile": reptile,
    "imaml": imaml,
    "forward_mode": forward_mode,
    "es_maml": es_maml,
    "evograd": evograd,
    "hyperdistill": hyperdistill,
}

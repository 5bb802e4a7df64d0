"""Few-shot methods as compositions of parts. Each keyword of a method is a `method.*` config key."""

from collections.abc import Callable

from fewshot_jax.methods import adapters, conditioned, learned_updates, meta_gradients, paper
from fewshot_jax.methods.composed import Composed
from fewshot_jax.methods.paper import anil, boil, boil4, maml, npmaml, npmaml4, protonet, unicorn_maml

METHODS: dict[str, Callable[..., Composed]] = {
    **paper.METHODS,
    **meta_gradients.METHODS,
    **learned_updates.METHODS,
    **conditioned.METHODS,
    **adapters.METHODS,
}

__all__ = [
    "METHODS",
    "Composed",
    "anil",
    "boil",
    "boil4",
    "maml",
    "npmaml",
    "npmaml4",
    "protonet",
    "unicorn_maml",
]

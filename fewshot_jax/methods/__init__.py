"""Few-shot methods as compositions of parts. Each keyword of a method is a `method.*` config key."""

from collections.abc import Callable
from typing import Any

from fewshot_jax.errors import require_choice
from fewshot_jax.learner import Learner
from fewshot_jax.learners import Modulation
from fewshot_jax.learners.composed import Composed
from fewshot_jax.learners.whole_classification import WholeClassification
from fewshot_jax.methods import (
    adapters,
    bayesian,
    conditioned,
    in_context,
    learned_updates,
    meta_gradients,
    metric,
    own,
    paper,
    transfer,
)
from fewshot_jax.methods.options import Stepping, stepping
from fewshot_jax.methods.paper import anil, boil, boil4, maml, npmaml, npmaml4, protonet, unicorn_maml
from fewshot_jax.runtime.user_code import names_code

METHODS: dict[str, Callable[..., Any]] = {
    **paper.METHODS,
    **meta_gradients.METHODS,
    **learned_updates.METHODS,
    **conditioned.METHODS,
    **adapters.METHODS,
    **metric.METHODS,
    **transfer.METHODS,
    **bayesian.METHODS,
}
EVERY_METHOD = METHODS | in_context.METHODS  # With those that take no ordinary backbone.

__all__ = [
    "METHODS",
    "Composed",
    "Modulation",
    "Stepping",
    "WholeClassification",
    "anil",
    "boil",
    "boil4",
    "find",
    "maml",
    "npmaml",
    "npmaml4",
    "protonet",
    "stepping",
    "unicorn_maml",
]


def find(name: str) -> Callable[..., Learner]:
    """The function `(backbone, norm, **options)` of a built-in method, or of the user's `FILE.py:NAME`."""
    if names_code(name):
        return own.from_file(name)
    require_choice("method", name, EVERY_METHOD)
    return EVERY_METHOD[name]

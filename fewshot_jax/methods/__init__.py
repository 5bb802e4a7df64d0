"""Few-shot methods as compositions of parts."""

from fewshot_jax.methods.composed import Composed
from fewshot_jax.methods.named import (
    METHODS,
    anil,
    boil,
    boil4,
    maml,
    npmaml,
    npmaml4,
    protonet,
    unicorn_maml,
)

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

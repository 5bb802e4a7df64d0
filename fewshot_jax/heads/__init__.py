"""Heads: features and support labels in, a predictor out."""

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.conditioned import FromPrototypes, LatentCodes
from fewshot_jax.heads.discriminant import LearnedLDA, ShrinkageLDA
from fewshot_jax.heads.linear import Linear, SharedVector
from fewshot_jax.heads.logistic import Logistic
from fewshot_jax.heads.prototypes import Cosine, Prototypes
from fewshot_jax.heads.tunable import Aligned, FromDirections

# Heads that need no training, so they fit any trained body.
UNTRAINED: dict[str, Head] = {
    head.name: head for head in (Cosine(), Prototypes(), ShrinkageLDA(), Logistic())
}

__all__ = [
    "UNTRAINED",
    "Aligned",
    "Cosine",
    "FromDirections",
    "FromPrototypes",
    "Head",
    "LatentCodes",
    "LearnedLDA",
    "Linear",
    "Logistic",
    "Prototypes",
    "SharedVector",
    "ShrinkageLDA",
]

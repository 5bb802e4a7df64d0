"""Heads: features and support labels in, a predictor out."""

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.linear import Linear, SharedVector
from fewshot_jax.heads.prototypes import Cosine, Prototypes

# Heads that need no training, so they fit any trained body.
UNTRAINED: dict[str, Head] = {head.name: head for head in (Cosine(), Prototypes())}

__all__ = ["UNTRAINED", "Cosine", "Head", "Linear", "Prototypes", "SharedVector"]

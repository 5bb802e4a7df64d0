"""Heads: features and support labels in, a predictor out."""

from fewshot_jax.heads.attention import InContext, SetAdapted
from fewshot_jax.heads.base import Head
from fewshot_jax.heads.conditioned import FromPrototypes, Generated, LatentCodes
from fewshot_jax.heads.discriminant import LearnedLDA, ShrinkageLDA
from fewshot_jax.heads.kernel import GaussianProcess, Ridge
from fewshot_jax.heads.linear import Blank, Linear, SharedVector
from fewshot_jax.heads.logistic import Logistic
from fewshot_jax.heads.matching import Matching
from fewshot_jax.heads.prototypes import CentredPrototypes, Cosine, LearnedCosine, Prototypes
from fewshot_jax.heads.relation import Relation
from fewshot_jax.heads.scatter import BayesianQDA, Mahalanobis, Subspaces
from fewshot_jax.heads.selected import Selected
from fewshot_jax.heads.svm import SVM
from fewshot_jax.heads.transport import EarthMover
from fewshot_jax.heads.tunable import Aligned, Directions, FromDirections

# Heads that need no training, so they fit any trained body.
UNTRAINED: dict[str, Head] = {
    head.name: head
    for head in (
        Cosine(),
        Prototypes(),
        ShrinkageLDA(),
        Logistic(),
        Matching(),
        Subspaces(),
        Ridge(),
        SVM(),
        EarthMover(),
        Mahalanobis(),
        BayesianQDA(),
        GaussianProcess(),
        Selected(),
    )
}

__all__ = [
    "SVM",
    "UNTRAINED",
    "Aligned",
    "BayesianQDA",
    "Blank",
    "CentredPrototypes",
    "Cosine",
    "Directions",
    "EarthMover",
    "FromDirections",
    "FromPrototypes",
    "GaussianProcess",
    "Generated",
    "Head",
    "InContext",
    "LatentCodes",
    "LearnedCosine",
    "LearnedLDA",
    "Linear",
    "Logistic",
    "Mahalanobis",
    "Matching",
    "Prototypes",
    "Relation",
    "Ridge",
    "Selected",
    "SetAdapted",
    "SharedVector",
    "ShrinkageLDA",
    "Subspaces",
]

"""Adaptation by gradient steps: inner losses, updates and meta-gradients, any with any."""

from fewshot_jax.inner.adapters import ResidualAdapters
from fewshot_jax.inner.distillation import HyperDistill
from fewshot_jax.inner.evolution import EvoGrad, EvolutionStrategies
from fewshot_jax.inner.loop import InnerLoop, MetaGradient, Step, Update, unrolled
from fewshot_jax.inner.losses import (
    ExampleWeights,
    InnerLoss,
    LearnedLoss,
    Repulsion,
    pair_similarity,
    prediction_error,
)
from fewshot_jax.inner.meta_gradients import ForwardMode, Implicit, first_order
from fewshot_jax.inner.objectives import Annealed, Reptile
from fewshot_jax.inner.recurrent import LSTM
from fewshot_jax.inner.updates import (
    SGD,
    Curvature,
    LearnedRates,
    Mirror,
    Optimizer,
    Sparse,
    TensorWise,
    adam,
    momentum,
)
from fewshot_jax.inner.views import Minibatch, View
from fewshot_jax.inner.wrappers import Bounded, PerStepNorms, Share, Shared

__all__ = [
    "LSTM",
    "SGD",
    "Annealed",
    "Bounded",
    "Curvature",
    "EvoGrad",
    "EvolutionStrategies",
    "ExampleWeights",
    "ForwardMode",
    "HyperDistill",
    "Implicit",
    "InnerLoop",
    "InnerLoss",
    "LearnedLoss",
    "LearnedRates",
    "MetaGradient",
    "Minibatch",
    "Mirror",
    "Optimizer",
    "PerStepNorms",
    "Reptile",
    "Repulsion",
    "ResidualAdapters",
    "Share",
    "Shared",
    "Sparse",
    "Step",
    "TensorWise",
    "Update",
    "View",
    "adam",
    "first_order",
    "momentum",
    "pair_similarity",
    "prediction_error",
    "unrolled",
]

"""Learners: the one that is composed of parts, its wrappers and variants, and those written directly."""

from fewshot_jax.learners.composed import Composed
from fewshot_jax.learners.modulation import Modulation
from fewshot_jax.learners.neural_process import NeuralProcess
from fewshot_jax.learners.pacoh import PACOH
from fewshot_jax.learners.whole_classification import WholeClassification

__all__ = ["PACOH", "Composed", "Modulation", "NeuralProcess", "WholeClassification"]

"""Testing learners on episodes."""

from fewshot_jax.evaluation.evaluator import evaluate, evaluate_all
from fewshot_jax.targets import Estimate, Scores

__all__ = ["Estimate", "Scores", "evaluate", "evaluate_all"]

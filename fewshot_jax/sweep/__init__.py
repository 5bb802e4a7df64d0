"""Testing trained models on many datasets and kinds of episodes."""

from fewshot_jax.sweep.grid import PREDICTORS, Grid, results, sweep
from fewshot_jax.sweep.planner import Planner, Result, Test

__all__ = ["PREDICTORS", "Grid", "Planner", "Result", "Test", "results", "sweep"]

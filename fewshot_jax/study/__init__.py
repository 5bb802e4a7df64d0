"""Many runs, tested on the same episodes, over any number of sittings and machines."""

from fewshot_jax.study.cost import estimate_seconds
from fewshot_jax.study.runner import run_trials
from fewshot_jax.study.store import Store
from fewshot_jax.study.trial import Cell, Trial

__all__ = ["Cell", "Store", "Trial", "estimate_seconds", "run_trials"]

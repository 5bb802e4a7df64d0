"""Meta-training."""

from fewshot_jax.training.loop import Run, Schedule, train
from fewshot_jax.training.step import Trainer, TrainState

__all__ = ["Run", "Schedule", "TrainState", "Trainer", "train"]

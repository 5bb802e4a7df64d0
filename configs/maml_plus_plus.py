"""MAML++: rates and normalisation for each step, and a gentle start to training."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "maml_plus_plus",
        preset,
        default={
            "method.steps": 2,
            "method.rate": 0.2,
            "method.every_step_for": 300,
            "method.first_order_for": 300,
            "train.decay": "cosine",
        },
        paper={
            **MAML_PAPER,
            "method.every_step_for": 5000,
            "method.first_order_for": 25_000,
            "model.filters": 48,
            "train.steps": 75_000,
            "train.tasks_per_batch": 2,
            "train.decay": "cosine",
            "train.decay_steps": 75_000,
        },
        sinusoid={"method.steps": 1},
    )

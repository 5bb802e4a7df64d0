"""Reptile: the start moves towards the weights that training on one task reaches."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "reptile",
        preset,
        default={
            "method.adam": False,
            "method.rate": 0.3,
            "method.steps": 5,
            "method.test_steps": 10,
            "train.steps": 1500,
            "train.halve_every": 500,
        },
        paper={
            **MAML_PAPER,
            "method.test_steps": 50,
            "train.steps": 100_000,
            "train.tasks_per_batch": 5,
            "train.optimizer": "sgd",
            "train.learning_rate": 1.0,
            "train.decay": "linear",
            "train.decay_steps": 100_000,
        },
        paper_5shot={"train.tasks_per_batch": 5, "task.queries": 10},
        sinusoid={"method.adam": False, "method.rate": 0.005, "method.test_steps": 32},
    )

"""Prototypical networks: nothing adapts; the nearest class mean answers."""

from ml_collections import ConfigDict

from fewshot_jax.config import CIFAR, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "protonet",
        preset,
        esc50={"model.norm": "running", "train.steps": 1500, "train.decay_steps": 1500},
        cifar={**CIFAR, "task.ways": 16, "task.shots": 3, "task.queries": 2, "eval.validation_tasks": 100},
    )

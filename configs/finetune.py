"""Plain fine-tuning: a cosine ProtoNet whose weights all take Adam steps on each test task.

It is meant for a pretrained backbone: add --config.model.backbone=facebook/dinov2-small.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    # Every validation and test task takes many steps, so there are fewer of them.
    return base_config("finetune", preset, default={"eval.tasks": 200, "eval.validation_tasks": 20})

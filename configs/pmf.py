"""P>M>F: a cosine ProtoNet, fine-tuned on an augmented copy of each test task's support set.

It is meant for a pretrained backbone: add --config.model.backbone=facebook/dinov2-small.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    # Every validation and test task takes many steps, so there are fewer of them.
    return base_config("pmf", preset, default={"eval.tasks": 200, "eval.validation_tasks": 20})

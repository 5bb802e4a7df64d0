"""TSA: a cosine ProtoNet that gets small linear adapters for each test task.

It is meant for a pretrained backbone. Set model.backbone, data.name and a far lower train.learning_rate,
such as 1e-5; or skip training, with `--method` in `predict` and `evaluate`.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    # Every validation and test task takes many steps, so there are fewer of them.
    return base_config("tsa", preset, default={"eval.tasks": 200, "eval.validation_tasks": 20})

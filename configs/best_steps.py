"""Steps on the last block, by Adam or as NP-MAML takes one, where held-out examples say that they help.

It is meant for a pretrained backbone, with `--method` in `predict` and `evaluate`.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    # Every validation and test task takes many steps, so there are fewer of them.
    return base_config("best_steps", preset, default={"eval.tasks": 200, "eval.validation_tasks": 20})

"""NP-MAML: the body takes one step that pushes the classes apart; the nearest prototype answers."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config("npmaml", preset)

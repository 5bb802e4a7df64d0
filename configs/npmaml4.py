"""NP-MAML-4: NP-MAML with only the last block adapting."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config("npmaml4", preset)

"""BOIL-4: only the last block adapts, under a frozen linear head."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config("boil4", preset, sinusoid={"method.rate": 0.01})

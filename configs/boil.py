"""BOIL: only the body adapts, under a frozen linear head."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config("boil", preset, sinusoid={"method.rate": 0.01})

"""ANIL: only the linear head adapts."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    config = base_config("anil", preset)
    if preset:
        config.method.update(test_steps=10)
    else:
        config.method.update(rate=0.4)
    return config

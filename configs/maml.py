"""MAML: everything adapts. Second order by default; the NP-MAML paper's is first order."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    config = base_config("maml", preset)
    if preset:
        config.method.update(first_order=True, test_steps=10)
    else:
        config.method.update(steps=1, rate=0.4)
    return config

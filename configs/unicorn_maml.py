"""UnicornMAML: MAML from one head vector that all classes share."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "unicorn_maml",
        preset,
        default={"method.steps": 2, "method.rate": 0.4},
        paper={"method.test_steps": 10},
    )

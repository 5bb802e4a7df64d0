"""UnicornMAML: MAML from one head vector that all classes share."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    config = base_config("unicorn_maml", preset)
    if preset:
        config.method.update(test_steps=10)
    else:
        config.method.update(steps=2, rate=0.4)
    return config

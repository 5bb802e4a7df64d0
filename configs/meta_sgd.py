"""Meta-SGD: one step, with a learned rate for every weight."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config("meta_sgd", preset, default={"method.rate": 0.4}, paper=MAML_PAPER)

"""iMAML: the meta-gradient of a regularised minimum, by the implicit function theorem."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "imaml",
        preset,
        default={"method.steps": 4, "method.rate": 0.1, "method.strength": 2.0, "method.iterations": 2},
        paper=MAML_PAPER,
        sinusoid={"method.rate": 0.004, "method.steps": 40, "method.strength": 5.0},
    )

"""ES-MAML: a meta-gradient from evolution strategies.

No miniImageNet settings are published, so `:paper` has MAML's.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "es_maml",
        preset,
        default={"method.rate": 0.4, "method.pairs": 4, "model.filters": 8},
        paper=MAML_PAPER,
    )

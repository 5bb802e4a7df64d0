"""CAMEL: adaptation within a learned distance of the start.

No miniImageNet settings are published, so `:paper` has MAML's.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "camel",
        preset,
        default={"method.steps": 1, "method.rate": 0.4, "method.radius": 2.0},
        paper={**MAML_PAPER, "method.test_steps": 10},
        sinusoid={"method.steps": 1},
    )

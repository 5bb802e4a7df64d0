"""MAML: everything adapts. Second order by default; the NP-MAML paper's is first order."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "maml",
        preset,
        default={"method.steps": 1, "method.rate": 0.4},
        paper={"method.first_order": True, "method.test_steps": 10},
        sinusoid={"method.steps": 1},
    )

"""ANIL: only the linear head adapts."""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "anil",
        preset,
        default={"method.rate": 0.4},
        paper={"method.test_steps": 10},
        sinusoid={"method.steps": 1},
    )

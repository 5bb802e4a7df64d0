"""Step sizes that are learned in forward mode.

`:sinusoid_long` learns them over 100 steps. No miniImageNet settings are published, so `:paper` has MAML's.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "forward_mode",
        preset,
        default={"method.steps": 2, "method.rate": 0.2},
        paper={**MAML_PAPER, "method.test_steps": 10},
        sinusoid_long={
            "method.steps": 100,
            "method.stages": 5,
            "method.rate": 0.001,
            "task.shots": 10,
            "train.steps": 5000,
            "train.checkpoint_every": 1000,
        },
        sinusoid={"method.rate": 0.002},
    )

"""EvoGrad learns weights for support examples.

`:sinusoid_noisy` gives it wrong targets to discount.
No miniImageNet settings are published, so `:paper` has MAML's.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "evograd",
        preset,
        # With true labels, free weights pile onto the hardest example, and accuracy falls by 25 points.
        default={"method.steps": 2, "method.rate": 0.2, "method.floor": 0.8},
        paper={**MAML_PAPER, "method.test_steps": 10},
        sinusoid_noisy={
            "task.shots": 40,
            "task.label_noise": 0.3,
            "method.steps": 30,
            "train.steps": 6000,
            "train.checkpoint_every": 2000,
        },
        sinusoid={"method.rate": 0.002},
    )

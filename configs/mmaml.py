"""MMAML: the support set modulates the network, and MAML adapts it.

Its paper mixes datasets; `:paper` has its inner loop, on miniImageNet alone.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "mmaml",
        preset,
        default={"method.steps": 1, "method.rate": 0.4},
        paper={**MAML_PAPER, "method.rate": 0.05, "train.tasks_per_batch": 10},
        paper_5shot={"train.tasks_per_batch": 10},
        sinusoid={"method.steps": 1, "method.rate": 0.001},
    )

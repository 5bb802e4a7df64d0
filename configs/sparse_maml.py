"""Sparse-MAML: a learned mask says which weights adapt."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "sparse_maml",
        preset,
        default={"method.steps": 2, "method.rate": 0.2},
        paper={**MAML_PAPER, "method.steps": 35, "method.rate": 0.1, "model.filters": 64},
        paper_5shot={"method.rate": 0.25},
        sinusoid={"method.steps": 1},
    )

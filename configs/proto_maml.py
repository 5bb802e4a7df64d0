"""Proto-MAML: MAML whose head starts from the class means.

Its paper uses other benchmarks, so `:paper` has MAML's settings.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "proto_maml",
        preset,
        default={"method.steps": 1, "method.rate": 0.05},
        paper={**MAML_PAPER, "method.test_steps": 10},
    )

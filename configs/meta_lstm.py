"""An LSTM as the inner optimiser."""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "meta_lstm",
        preset,
        default={"method.steps": 1, "method.rate": 0.4},
        paper={**MAML_PAPER, "method.steps": 12, "train.tasks_per_batch": 1},
        paper_5shot={"method.steps": 5, "train.tasks_per_batch": 1},
        sinusoid={"method.steps": 1},
    )

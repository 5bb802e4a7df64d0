"""LEO: steps on short codes of the head's weights.

`:paper` has its inner loop and batch size, on conv4 in place of a pretrained wide ResNet's features.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "leo",
        preset,
        default={"method.code_size": 32, "train.learning_rate": 1e-3},
        paper={**MAML_PAPER, "model.filters": 64, "train.tasks_per_batch": 12},
        paper_5shot={"train.tasks_per_batch": 12},
    )

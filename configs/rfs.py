"""RFS: a classifier of all training classes, distilled into a new one, then logistic regression."""

from ml_collections import ConfigDict

from fewshot_jax.config import BY_CLASSES_PAPER, PRETRAINED_BY_CLASSES, PRETRAINED_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "rfs",
        preset,
        default={**PRETRAINED_BY_CLASSES, "classes.distil": 0.5},
        paper={**BY_CLASSES_PAPER, **PRETRAINED_PAPER, "classes.distil": 0.5},
    )

"""S2M2: Baseline++ that also tells rotations, and then goes on with manifold mixup."""

from ml_collections import ConfigDict

from fewshot_jax.config import BY_CLASSES_PAPER, PRETRAINED_BY_CLASSES, PRETRAINED_PAPER, base_config

_OBJECTIVE = {"classes.cosine": 10.0, "classes.rotation": 1.0, "classes.mixup": 1.0}


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "s2m2",
        preset,
        default={**PRETRAINED_BY_CLASSES, **_OBJECTIVE},
        paper={**BY_CLASSES_PAPER, **PRETRAINED_PAPER, **_OBJECTIVE, "classes.mixup": 2.0},
    )

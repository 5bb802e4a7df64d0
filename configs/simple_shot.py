"""SimpleShot: a classifier of all training classes, then the nearest centred and normalised mean."""

from ml_collections import ConfigDict

from fewshot_jax.config import BY_CLASSES, BY_CLASSES_PAPER, CIFAR, base_config

_CIFAR = {
    **CIFAR,
    "train.objective": "classes",
    "classes.batch": 64,
    "classes.centred": False,
    "augment.crop": True,
    "train.steps": 14_000,
    "train.decay_steps": 14_000,
    "train.checkpoint_every": 2000,
    "train.learning_rate": 5e-3,
    "train.weight_decay": 0.05,
}
_MINI = {
    **_CIFAR,
    "data.name": "mini_imagenet",
    "augment.colour": True,
    "classes.batch": 128,
    "classes.centred": True,
    "classes.cosine": 10.0,
    "classes.rotation": 1.0,
    "task.queries": 15,
    "train.tasks_per_batch": 1,
    "train.steps": 40_000,
    "train.decay_steps": 40_000,
    "train.checkpoint_every": 10_000,
    "train.log_every": 250,
    "train.weight_decay": 0.25,
}

_ESC50 = {
    "train.objective": "classes",
    "classes.batch": 50,
    "train.steps": 1000,
    "train.decay_steps": 1000,
    "train.tasks_per_batch": 1,
    "model.norm": "running",
}


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "simple_shot",
        preset,
        default=BY_CLASSES,
        paper=BY_CLASSES_PAPER,
        cifar=_CIFAR,
        mini=_MINI,
        esc50=_ESC50,
    )

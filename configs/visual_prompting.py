"""Visual prompting: shown a picture and what became of it, a transformer does the same to another."""

from ml_collections import ConfigDict

from fewshot_jax.config import application_config


def get_config(preset: str = "") -> ConfigDict:
    settings = {
        "data.name": "coloured_shapes",
        "data.image_size": 32,
        "task.queries": 2,
        "train.tasks_per_batch": 8,
        "train.learning_rate": 1e-3,
        "train.decay": "cosine",
    }
    return application_config("visual_prompting", preset, settings, cifar={"data.name": "cifar_fs"})

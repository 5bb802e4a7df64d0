"""MetaICL: a language model is trained to answer from the demonstrations in its prompt."""

from ml_collections import ConfigDict

from fewshot_jax.config import application_config


def get_config(preset: str = "") -> ConfigDict:
    settings = {
        "data.name": "hwu64",
        "model.backbone": "distilbert/distilgpt2",
        "model.blocks": 3,
        "task.queries": 1,
        "train.tasks_per_batch": 1,
        "train.learning_rate": 1e-4,
        "train.steps": 200,
        "train.checkpoint_every": 100,
        "train.log_every": 20,
        "eval.tasks": 100,
        "eval.validation_tasks": 20,
    }
    return application_config("meta_icl", preset, settings)

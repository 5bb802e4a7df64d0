"""Settings that several methods share."""

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]  # Values by dotted key.

PRESETS: dict[str, Settings] = {
    "paper": {
        "data.name": "mini_imagenet",
        "task.queries": 15,
        "model.filters": 64,
        "model.norm": "batch",
        "train.steps": 30_000,
        "train.learning_rate": 1e-3,
        "train.halve_every": 0,
        "eval.tasks": 500,
    },
    "paper_5shot": {"task.shots": 5, "train.tasks_per_batch": 2},
    # MetaAudio's protocol, on runs that take a CPU under half an hour.
    "esc50": {
        "data.name": "esc50",
        "task.queries": 1,
        "model.backbone": "audio_conv4",
        "model.filters": 64,
        "train.learning_rate": 2e-3,
        "train.decay": "cosine",
        "train.checkpoint_every": 250,
        "eval.tasks": 10_000,
        "eval.validation_tasks": 1000,
    },
    "sinusoid": {
        "data.name": "sinusoid",
        "task.shots": 5,
        "task.queries": 10,
        "model.backbone": "mlp",
        "model.filters": 40,
        "train.steps": 60_000,
        "train.learning_rate": 1e-3,
        "train.halve_every": 0,
        "train.checkpoint_every": 10_000,
        "train.log_every": 1000,
        "eval.tasks": 2000,
        "eval.validation_tasks": 1000,
    },
}
# Where MAML's own paper differs from the `paper` preset. Most of its successors follow it.
MAML_PAPER: Settings = {"model.filters": 32, "train.steps": 60_000, "eval.tasks": 600}
# What the papers on heads and on transfer have in common, unlike that preset.
INDUCTIVE_PAPER: Settings = {"model.norm": "running", "eval.tasks": 600}
AUGMENTED: Settings = {"augment.crop": True, "augment.flip": True, "augment.colour": True}
# Without a preset: whole classification in place of episodes, and for the first half of the steps.
BY_CLASSES: Settings = {
    "train.objective": "classes",
    "train.learning_rate": 1e-2,
    "train.decay": "cosine",
    "model.norm": "running",
}
PRETRAINED: Settings = {"pretrain.steps": 1000, "train.steps": 1000, "train.halve_every": 500}
PRETRAINED_BY_CLASSES: Settings = {
    **BY_CLASSES,
    "pretrain.steps": 1000,
    "train.steps": 1000,
    "train.decay_steps": 1000,
}
# The same for the `paper` preset: 100 passes over miniImageNet's training images.
BY_CLASSES_PAPER: Settings = {
    **INDUCTIVE_PAPER,
    **AUGMENTED,
    "train.objective": "classes",
    "classes.batch": 32,
}
PRETRAINED_PAPER: Settings = {
    **INDUCTIVE_PAPER,
    **AUGMENTED,
    "pretrain.steps": 30_000,
    "classes.batch": 32,
    "pretrain.learning_rate": 1e-3,
}
# For the `esc50` presets that take 8 inner steps on every block, each task costs as much as five without.
ESC50_STEPS: Settings = {
    "method.steps": 8,
    "method.rate": 0.4,
    "train.tasks_per_batch": 2,
    "train.steps": 400,
    "train.decay_steps": 400,
    "train.checkpoint_every": 200,
    "eval.tasks": 400,
    "eval.validation_tasks": 50,
}
# What the methods that caption pictures share.
CAPTIONED: Settings = {
    "data.name": "coloured_shapes",
    "data.image_size": 70,
    "model.backbone": "facebook/dinov2-small",
    "task.queries": 1,
    "train.tasks_per_batch": 1,
    "train.learning_rate": 1e-3,
    "train.checkpoint_every": 100,
    "train.log_every": 20,
    "eval.tasks": 100,
    "eval.validation_tasks": 20,
}
CAPTIONED_MINI: Settings = {"data.name": "mini_imagenet", "data.image_size": 112}
# What the `cifar` presets of a few configs share.
CIFAR: Settings = {
    "data.name": "cifar_fs",
    "model.filters": 64,
    "model.norm": "running",
    "augment.flip": True,
    "train.tasks_per_batch": 2,
    "train.steps": 6000,
    "train.decay": "cosine",
    "train.decay_steps": 6000,
    "train.checkpoint_every": 1000,
}

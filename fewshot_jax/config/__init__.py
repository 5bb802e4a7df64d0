"""Configs: their keys and presets, and the objects that they describe."""

from fewshot_jax.config.base import application_config, base_config, completed, regression_config
from fewshot_jax.config.build import compose
from fewshot_jax.config.files import read_config
from fewshot_jax.config.presets import (
    AUGMENTED,
    BY_CLASSES,
    BY_CLASSES_PAPER,
    CAPTIONED,
    CAPTIONED_MINI,
    CIFAR,
    ESC50_STEPS,
    INDUCTIVE_PAPER,
    MAML_PAPER,
    PRESETS,
    PRETRAINED,
    PRETRAINED_BY_CLASSES,
    PRETRAINED_PAPER,
    Settings,
)

__all__ = [
    "AUGMENTED",
    "BY_CLASSES",
    "BY_CLASSES_PAPER",
    "CAPTIONED",
    "CAPTIONED_MINI",
    "CIFAR",
    "ESC50_STEPS",
    "INDUCTIVE_PAPER",
    "MAML_PAPER",
    "PRESETS",
    "PRETRAINED",
    "PRETRAINED_BY_CLASSES",
    "PRETRAINED_PAPER",
    "Settings",
    "application_config",
    "base_config",
    "completed",
    "compose",
    "read_config",
    "regression_config",
]

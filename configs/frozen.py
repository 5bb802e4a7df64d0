"""Frozen: pictures become words of a prompt, through a prefix that is trained by captioning."""

from ml_collections import ConfigDict

from fewshot_jax.config import CAPTIONED, CAPTIONED_MINI, application_config


def get_config(preset: str = "") -> ConfigDict:
    return application_config("frozen", preset, {**CAPTIONED, "train.steps": 300}, mini=CAPTIONED_MINI)

"""The meta-mapper: MAML on a small block between a frozen vision encoder and a frozen language model."""

from ml_collections import ConfigDict

from fewshot_jax.config import CAPTIONED, CAPTIONED_MINI, application_config


def get_config(preset: str = "") -> ConfigDict:
    return application_config(
        "meta_mapper",
        preset,
        {**CAPTIONED, "train.steps": 200, "method.first_order": True},
        mini=CAPTIONED_MINI,
    )

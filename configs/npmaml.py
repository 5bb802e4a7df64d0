"""NP-MAML: the body takes one step that pushes the classes apart; the nearest prototype answers."""

from ml_collections import ConfigDict

from fewshot_jax.config import PRESETS, base_config

_BEST = {"model.norm": "support", "method.rates": "tensor", "method.inner_loss": "cross_entropy"}


def get_config(preset: str = "") -> ConfigDict:
    return base_config("npmaml", preset, best={**PRESETS["paper"], **_BEST})

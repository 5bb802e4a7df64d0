"""NP-MAML: the body takes one step that pushes the classes apart; the nearest prototype answers."""

from ml_collections import ConfigDict

from fewshot_jax.config import PRESETS, base_config

_BEST = {"model.norm": "support", "method.rates": "tensor", "method.inner_loss": "cross_entropy"}
_FROM_RECIPE = {
    "data.name": "mini_imagenet",
    "pretrain.workdir": "meta-baseline-mini-imagenet",
    "model.filters": 64,
    "model.norm": "running",
    "model.mirror": True,
    "augment.crop": True,
    "augment.flip": True,
    "method.adapts": "penult",
    "method.length": 10.0,
    "method.radius": 0.03,
    "train.steps": 3000,
    "train.learning_rate": 3e-4,
    "train.decay": "cosine",
    "train.decay_steps": 3000,
}


def get_config(preset: str = "") -> ConfigDict:
    return base_config("npmaml", preset, best={**PRESETS["paper"], **_BEST}, pretrained=_FROM_RECIPE)

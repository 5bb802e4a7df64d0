"""Backbones."""

from fewshot_jax.nets.audio_conv4 import audio_conv4
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.conv1d import conv1d
from fewshot_jax.nets.conv4 import conv4
from fewshot_jax.nets.hub import pretrained
from fewshot_jax.nets.mlp import mlp, residual_mlp
from fewshot_jax.nets.own import from_module
from fewshot_jax.nets.resnet12 import resnet12

__all__ = [
    "Backbone",
    "audio_conv4",
    "conv1d",
    "conv4",
    "from_module",
    "mlp",
    "pretrained",
    "residual_mlp",
    "resnet12",
]

"""Backbones."""

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.conv4 import conv4

__all__ = ["Backbone", "conv4"]

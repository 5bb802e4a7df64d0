"""A network that reads the support set and rescales the backbone's channels for that task."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.task import Examples
from fewshot_jax.weights import Weights, overlay

# Scaling the first parameter and the second, and adding to the second, is FiLM on the layer's output.
_AFFINE_PAIRS = (("scale", "shift"), ("scale", "bias"), ("kernel", "bias"))

Path = tuple[str, ...]


class _Generator(nn.Module):
    width: int
    channels: int

    @nn.compact
    def __call__(self, features: jax.Array, kept: jax.Array) -> jax.Array:
        for _ in range(2):
            features = nn.relu(nn.Dense(self.width)(features))
        summary = features.mean(axis=0, where=kept[:, None])
        return nn.Dense(2 * self.channels, kernel_init=nn.initializers.zeros)(summary).reshape(2, -1)


@dataclasses.dataclass(frozen=True)
class Modulation:
    """FiLM for every normalisation and every layer with a bias. It starts as the identity.

    `encoder` embeds each support example. With its real target, if it has one, that passes two dense
    layers, and the mean over the examples gives the scales and shifts.
    """

    encoder: Backbone
    width: int = 64

    def init(self, key: jax.Array, body: Weights, support: Examples) -> Weights:
        encoder_key, key = jax.random.split(key)
        encoder, _, outputs = self.encoder.init(encoder_key, support.inputs)
        generator = self._generator(body).init(key, _features(outputs, support), support.kept)
        return {"encoder": encoder, "generator": generator["params"]}

    def generate(self, params: Weights, body: Weights, support: Examples) -> Any:
        """[2, channels]: each channel's scale minus 1, and its shift."""
        outputs, _ = self.encoder.measure(params["encoder"], support.inputs, support.mask)
        features = _features(outputs, support)
        return self._generator(body).apply({"params": params["generator"]}, features, support.kept)

    def apply(self, film: jax.Array, body: Weights) -> Weights:
        """The parameters that compute the modulated network."""
        flat, first = flatten_dict(body), 0
        changed: dict[Path, jax.Array] = {}
        for gain, offset in _affine_layers(body):
            scale, shift = film[:, first : first + flat[offset].size].reshape(2, *flat[offset].shape)
            changed |= {gain: flat[gain] * (1 + scale), offset: flat[offset] * (1 + scale) + shift}
            first += flat[offset].size
        return overlay(unflatten_dict(changed), body)

    def _generator(self, body: Weights) -> _Generator:
        flat = flatten_dict(body)
        if not (channels := sum(flat[offset].size for _, offset in _affine_layers(body))):
            raise UserError("This backbone has no normalisation or bias to modulate: choose another one.")
        return _Generator(self.width, channels)


def _affine_layers(body: Weights) -> list[tuple[Path, Path]]:
    flat = flatten_dict(body)
    layers = sorted({path[:-1] for path in flat})
    pairs = [((*layer, gain), (*layer, offset)) for layer in layers for gain, offset in _AFFINE_PAIRS]
    return [
        (gain, offset) for gain, offset in pairs if gain in flat and offset in flat and flat[offset].ndim == 1
    ]


def _features(outputs: jax.Array, support: Examples) -> jax.Array:
    pooled = outputs.reshape(len(outputs), -1, outputs.shape[-1]).mean(axis=1)
    return pooled if support.ways else jnp.concatenate([pooled, support.targets], axis=-1)

"""Networks that read the support set and rescale the backbone's channels for that task."""

import abc
import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.weights import Weights, overlay
from fewshot_jax.task import Examples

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
class FiLM(abc.ABC):
    """A scale and a shift for every normalisation and every layer with a bias. It starts as the identity.

    Attributes:
        encoder: Embeds each support example.
    """

    encoder: Backbone

    @abc.abstractmethod
    def init(self, key: jax.Array, body: Weights, support: Examples) -> Weights: ...

    @abc.abstractmethod
    def generate(self, params: Weights, body: Weights, support: Examples) -> Any:
        """[2, channels]: each channel's scale minus 1, and its shift."""

    def apply(self, film: jax.Array, body: Weights) -> Weights:
        """The parameters that compute the modulated network."""
        flat, first = flatten_dict(body), 0
        changed: dict[Path, jax.Array] = {}
        for gain, offset in _affine_layers(body):
            scale, shift = film[:, first : first + flat[offset].size].reshape(2, *flat[offset].shape)
            changed |= {gain: flat[gain] * (1 + scale), offset: flat[offset] * (1 + scale) + shift}
            first += flat[offset].size
        return overlay(unflatten_dict(changed), body)

    def _encode(self, params: Weights, support: Examples) -> jax.Array:
        return _features(self.encoder.measure(params["encoder"], support.inputs, support.mask)[0], support)


@dataclasses.dataclass(frozen=True)
class Modulation(FiLM):
    """Each embedding, with its real target if it has one, passes two dense layers. Their mean gives FiLM."""

    width: int = 64

    def init(self, key: jax.Array, body: Weights, support: Examples) -> Weights:
        encoder_key, key = jax.random.split(key)
        encoder, _, outputs = self.encoder.init(encoder_key, support.inputs)
        generator = self._generator(body).init(key, _features(outputs, support), support.kept)
        return {"encoder": encoder, "generator": generator["params"]}

    def generate(self, params: Weights, body: Weights, support: Examples) -> Any:
        features = self._encode(params, support)
        return self._generator(body).apply({"params": params["generator"]}, features, support.kept)

    def _generator(self, body: Weights) -> _Generator:
        return _Generator(self.width, _channels(body))


@dataclasses.dataclass(frozen=True)
class Blend(FiLM):
    """A set of FiLM for each training dataset, weighted by how likely the support set is to be from it."""

    sources: int = 1

    def init(self, key: jax.Array, body: Weights, support: Examples) -> Weights:
        sets = jnp.zeros((self.sources, 2, _channels(body)))
        if self.sources == 1:
            return {"sets": sets}
        encoder, _, outputs = self.encoder.init(key, support.inputs)
        kernel = jnp.zeros((_features(outputs, support).shape[1] + 1, self.sources))
        return {"sets": sets, "encoder": encoder, "kernel": kernel}

    def generate(self, params: Weights, body: Weights, support: Examples) -> jax.Array:
        return jnp.tensordot(jax.nn.softmax(self._guess(params, support)), params["sets"], 1)

    def of_source(
        self, params: Weights, source: jax.Array, examples: Examples
    ) -> tuple[jax.Array, jax.Array]:
        """That dataset's own set, and the cross-entropy of guessing it from some of its examples."""
        return params["sets"][source], -jax.nn.log_softmax(self._guess(params, examples))[source]

    def _guess(self, params: Weights, support: Examples) -> jax.Array:
        if len(params["sets"]) == 1:
            return jnp.zeros(1, params["sets"].dtype)
        summary = self._encode(params, support).mean(axis=0, where=support.kept[:, None])
        return jnp.append(summary, 1) @ params["kernel"]


def _channels(body: Weights) -> int:
    flat = flatten_dict(body)
    if not (channels := sum(flat[offset].size for _, offset in _affine_layers(body))):
        raise UserError("This backbone has no normalisation or bias to modulate: choose another one.")
    return channels


def _affine_layers(body: Weights) -> list[tuple[Path, Path]]:
    flat = flatten_dict(body)
    layers = sorted({path[:-1] for path in flat})
    pairs = [((*layer, gain), (*layer, offset)) for layer in layers for gain, offset in _AFFINE_PAIRS]
    return [
        (gain, offset) for gain, offset in pairs if gain in flat and offset in flat and flat[offset].ndim == 1
    ]


def _features(outputs: jax.Array, support: Examples) -> jax.Array:
    pooled = outputs.reshape(len(outputs), -1, outputs.shape[-1]).mean(axis=1)
    return jnp.concatenate([pooled, support.target.as_context(support)], axis=-1)

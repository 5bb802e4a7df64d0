"""Linear heads whose start is computed from the support set, so they take any number of classes."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.linear import Linear, Weights
from fewshot_jax.heads.prototypes import class_means
from fewshot_jax.nets.mlp import Perceptron
from fewshot_jax.nets.weights import noise_like
from fewshot_jax.targets import Classes
from fewshot_jax.task import Examples, Outputs, Task, score


@dataclasses.dataclass(frozen=True)
class FromPrototypes(Head):
    """Starts as the linear form of the nearest class mean (Triantafillou et al., 2020)."""

    name = Linear.name

    def start(self, params: Any, support: Examples, key: jax.Array) -> Weights:
        means = class_means(support)
        return {"kernel": 2 * means.T, "bias": -jnp.square(means).sum(axis=1)}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return Linear().apply(fitted, features)


@dataclasses.dataclass(frozen=True)
class Generated(Head):
    """CNAPS's head (Requeima et al., 2019): networks turn each class's mean into its weights and bias."""

    name = "generated"
    positive = ("width",)
    width: int = 128

    def init(self, key: jax.Array, support: Examples) -> Any:
        networks = self._networks(support).items()
        return {
            name: network.init(jax.random.fold_in(key, index), support.inputs)["params"]
            for index, (name, network) in enumerate(networks)
        }

    def fit(self, weights: Any, support: Examples) -> Weights:
        means, networks = class_means(support), self._networks(support).items()
        made: Any = {name: network.apply({"params": weights[name]}, means) for name, network in networks}
        return {"kernel": (means + made["kernel"]).T, "bias": made["bias"][:, 0]}

    def apply(self, fitted: Weights, features: jax.Array) -> jax.Array:
        return Linear().apply(fitted, features)

    def _networks(self, support: Examples) -> dict[str, Perceptron]:
        sizes = {"kernel": support.inputs.shape[-1], "bias": 1}
        return {name: Perceptron((self.width, self.width, size), nn.elu) for name, size in sizes.items()}


class _Encoder(nn.Module):
    """Relates every pair of support examples, and gives each class a Gaussian over codes."""

    size: int

    @nn.compact
    def __call__(self, support: Examples) -> jax.Array:
        codes = nn.Dense(self.size, use_bias=False)(support.inputs)
        # A dense layer on a concatenated pair is the sum of one layer on each of the two.
        pairs = nn.Dense(2 * self.size)(codes)[:, None] + nn.Dense(2 * self.size, use_bias=False)(codes)
        for _ in range(2):
            pairs = nn.Dense(2 * self.size)(nn.relu(pairs))
        return class_means(support.with_inputs(pairs.mean(axis=1, where=support.kept[:, None])))


@dataclasses.dataclass(frozen=True)
class LatentCodes(Linear):
    """LEO's head (Rusu et al., 2019): each class's weights are decoded from a short code.

    An inner loop adapts `head/codes` and `head/offset`, which is added to the decoded weights. Training
    samples the codes and the weights, once for each task; testing takes their means.

    Attributes:
        kl, stay, orthogonal: The weights of the penalties on the codes' divergence from N(0, I), on the
            distance from the first codes to the adapted ones, and on correlated rows of the decoder.
    """

    targets, per_label = (Classes,), False
    positive = ("size",)
    size: int = 64
    kl: float = 1e-3
    stay: float = 1e-9
    orthogonal: float = 1e-3
    sample: bool = True

    def init(self, key: jax.Array, support: Examples) -> Any:
        encoder_key, decoder_key = jax.random.split(key)
        decoder = nn.initializers.xavier_uniform()(decoder_key, (2 * support.inputs.shape[-1], self.size))
        return {"encoder": _Encoder(self.size).init(encoder_key, support)["params"], "decoder": decoder}

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        encoded: Any = _Encoder(self.size).apply({"params": params["encoder"]}, support)
        mean, spread = jnp.split(encoded.T, 2)
        offset = jnp.zeros((support.inputs.shape[-1], mean.shape[-1]), mean.dtype)
        code_noise, noise = noise_like(key, (mean, offset)) if self.sample else (0 * mean, offset)
        codes = mean + _deviation(spread) * code_noise
        started = {"codes": codes, "offset": offset, "mean": mean, "spread": spread, "noise": noise}
        return params | started | ({"first_codes": codes} if self.sample else {})

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        mean, spread = jnp.split(weights["decoder"] @ weights["codes"], 2)
        return mean + _deviation(spread) * weights["noise"] + weights["offset"]

    def apply(self, fitted: Any, features: jax.Array) -> jax.Array:
        return features @ fitted

    def objective(self, weights: Any, features: Task, outputs: Outputs, key: jax.Array) -> jax.Array:
        variance = jnp.square(_deviation(weights["spread"]))
        divergence = (jnp.square(weights["mean"]) + variance - 1 - jnp.log(variance)) / 2
        first = weights["first_codes" if self.sample else "mean"]
        drift = jnp.square(first - jax.lax.stop_gradient(weights["codes"]))
        unit = weights["decoder"] / jnp.linalg.norm(weights["decoder"], axis=0)
        correlation = jnp.square(unit.T @ unit - jnp.eye(self.size)).mean()
        penalty = (self.kl * divergence + self.stay * drift).mean(where=features.support.present)
        return score(outputs, features.query)["loss"] + penalty + self.orthogonal * correlation

    def for_testing(self) -> LatentCodes:
        return dataclasses.replace(self, sample=False)


def _deviation(spread: jax.Array) -> jax.Array:
    return nn.softplus(spread - 3)  # It starts near 0.05, so that noise does not drown the first steps.

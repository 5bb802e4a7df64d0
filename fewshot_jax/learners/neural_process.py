"""Neural processes (Garnelo et al., 2018; Kim et al., 2019): one pass turns examples into a function."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError, require_positive
from fewshot_jax.learner import Learner, Report, Variables
from fewshot_jax.nets.mlp import Perceptron
from fewshot_jax.targets import Reals, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.targets.mixture import Mixture
from fewshot_jax.task import Examples, Task, score

_HEADS = 8


class _Networks(nn.Module):
    width: int
    outputs: int
    latent: bool
    attentive: bool

    def setup(self) -> None:
        hidden = (self.width,) * 2
        self.encoder, self.latent_encoder, self.locator = (Perceptron((*hidden, self.width)) for _ in "abc")
        self.belief = Perceptron((self.width, 2 * self.width))
        self.attention = nn.MultiHeadDotProductAttention(_HEADS)
        self.decoder = Perceptron((*hidden, self.width, 2 * self.outputs))

    def infer(self, examples: Examples) -> tuple[jax.Array, jax.Array]:
        """The latent variable's mean and deviation."""
        summary = self.latent_encoder(_pairs(examples)).mean(axis=0, where=examples.kept[:, None])
        mean, spread = jnp.split(self.belief(summary), 2)
        return mean, 0.1 + 0.9 * nn.sigmoid(spread)

    def __call__(self, support: Examples, inputs: jax.Array, noise: jax.Array, known: Examples) -> Mixture:
        """One Gaussian for each row of `noise`, with the latent variable inferred from `known`."""
        parts = [inputs := _flat(inputs)]
        if self.attentive:
            places = (self.locator(inputs), self.locator(_flat(support.inputs)))
            parts.append(
                self.attention(*places, self.encoder(_pairs(support)), mask=support.kept[None, None])
            )
        elif not self.latent:
            parts.append(self.encoder(_pairs(support)).mean(axis=0, where=support.kept[:, None]))
        if self.latent:
            mean, deviation = self.infer(known)
            parts.append((mean + deviation * noise)[:, None])
        spread_out = [jnp.broadcast_to(part, (len(noise), len(inputs), part.shape[-1])) for part in parts]
        means, spreads = jnp.split(self.decoder(jnp.concatenate(spread_out, axis=-1)), 2, axis=-1)
        return Mixture(means, 0.1 + 0.9 * nn.softplus(spreads))


class _Context(NamedTuple):
    params: Any
    support: Examples
    noise: jax.Array  # [samples, width]


def _flat(inputs: jax.Array) -> jax.Array:
    return inputs.reshape(len(inputs), -1)


def _pairs(examples: Examples) -> jax.Array:
    return jnp.concatenate([_flat(examples.inputs), examples.targets], axis=-1)


@dataclasses.dataclass(frozen=True)
class NeuralProcess(Learner):
    """With neither option, the conditional neural process: a decoder reads the examples' mean encoding.

    Attributes:
        latent: The decoder reads a random variable, and training maximises the evidence lower bound.
        attentive: It reads the encodings that each query attends to.
        samples: Of the latent variable, for a prediction.
    """

    predictor_name = "neural_process"
    latent: bool = False
    attentive: bool = False
    width: int = 128
    samples: int = 32

    def __post_init__(self) -> None:
        require_positive(self, "width", "samples")
        if self.attentive and self.width % _HEADS:
            raise UserError(f"The width is {self.width}, but must be a multiple of the {_HEADS} heads.")

    def require_target(self, target: Target) -> None:
        require_kind(target, (Reals,), "A neural process")

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target((support := task.support).target)
        arguments = (support, support.inputs, jnp.zeros((1, self.width)), support)
        networks = self._networks(support).init(jax.random.split(key)[1], *arguments)["params"]
        return {"params": {"head": {"networks": networks}}}

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> _Context:
        shape = (self.samples if self.latent else 1, self.width)
        noise = jax.random.normal(jax.random.split(key)[0], shape)
        return _Context(variables["params"]["head"]["networks"], support, noise)

    def predict(self, adapted: _Context, inputs: jax.Array, mask: jax.Array | None = None) -> Mixture:
        return self._bound(adapted)(adapted.support, inputs, adapted.noise, adapted.support)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        loss, report = super().loss(variables, task, key := jax.random.split(key)[0])
        if not self.latent:
            return loss, report
        context, (query, whole) = self.adapt(variables, task.support, key), (task.query, task.pooled())
        networks = self._bound(context)
        (mean, deviation), (prior_mean, prior_deviation) = networks.infer(whole), networks.infer(task.support)
        ratio, shift = deviation / prior_deviation, (mean - prior_mean) / prior_deviation
        divergence = ((jnp.square(ratio) + jnp.square(shift) - 1) / 2 - jnp.log(ratio)).sum()
        sampled = networks(task.support, query.inputs, context.noise[:1], whole)
        loss = score(sampled, query)["loss"] + divergence / query.kept.sum()
        return loss, Report(report.metrics | {"loss": loss}, {})

    def _networks(self, support: Examples) -> _Networks:
        return _Networks(self.width, support.targets.shape[-1], self.latent, self.attentive)

    def _bound(self, context: _Context) -> _Networks:
        return self._networks(context.support).bind({"params": context.params})

"""Classes by their names, for a model that reads text. The examples say how far to trust them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax
from tqdm.auto import tqdm

from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data.names import words
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import in_full_precision
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.heads.selected import MISLABELLED
from fewshot_jax.learners.calibrated import HeldOut
from fewshot_jax.model import Model
from fewshot_jax.nets.hub import Captions

# What the names' logits may be multiplied by, and the prior of each. At 0 they mean nothing.
_TEMPERATURES, _PRIOR = np.array([0, 0.1, 0.25, 0.5, 1]), np.array([4, 1, 1, 1, 1]) / 8
_SHARPNESS = (0.7, 1, 1.4, 2)  # A share is judged at its best confidence, which it does not set.
_ENCODER_SCALE = 40  # What turns the cosine between a text and a name into a logit.


class Naming(NamedTuple):
    """How a kind of model reads names, and how much they count. Its settings are from validation data.

    Attributes:
        embed: Each class's captions -> [classes, d], whose products with unit features are logits.
        centring: How much of a name's mean logit over the examples is taken for its bias.
        most_share: Of the logits, for names that label every example rightly, at one shot.
        skill_power, shots_power: How that share falls with the names' skill, from 1 to 0, and with the shots.
        corrections: Factors for that share, equally likely until held-out examples weigh them.
    """

    embed: Callable[[Model, Embedder, Sequence[tuple[str, ...]]], np.ndarray]
    templates: tuple[str, ...]
    centring: float
    most_share: float
    skill_power: float
    shots_power: float
    corrections: tuple[float, ...] = (1,)

    def captions(self, label: Any, description: str = "") -> tuple[str, ...]:
        """What the model reads for a label such as `012.Barn_Swallow`. Without a letter, that is nothing."""
        if description:
            return (description,)
        name = re.sub(r"^\d+[._]+(?=[^\W\d])", "", label if isinstance(label, str) else "")
        name = words(name.replace("/", " "))
        return tuple(template.format(name) for template in self.templates if any(map(str.isalpha, name)))


def descriptions_of(classes: Sequence[str] | Mapping[Any, str] | None) -> dict[Any, str]:
    """Each named class's description, which is empty if only its name was given."""
    if isinstance(classes, str):
        raise UserError("The classes are one string: give a list of names.")
    if isinstance(classes, Mapping):
        return {np.asarray(label).item(): str(text).strip() for label, text in classes.items()}
    return dict.fromkeys(np.asarray(() if classes is None else list(classes)).tolist(), "")


def _by_text_tower(model: Model, embedder: Embedder, captions: Sequence[tuple[str, ...]]) -> np.ndarray:
    text = Captions(str(model.path))
    embed, variables = jax.jit(text.tower.apply), jax.device_put({"params": text.params})
    each = tqdm(captions, "Names", leave=False, disable=None)
    return text.scale * np.array([_direction(np.asarray(embed(variables, text.ids(own)))) for own in each])


def _by_encoder(model: Model, embedder: Embedder, captions: Sequence[tuple[str, ...]]) -> np.ndarray:
    embeddings = embedder.all([each for own in captions for each in own], "Names", use_cache=False)
    parts = np.split(model.learner.head.first_view(embeddings), np.cumsum(list(map(len, captions)))[:-1])
    return _ENCODER_SCALE * np.array(list(map(_direction, parts)))


def _direction(features: np.ndarray) -> np.ndarray:
    """The mean direction of [n, d]."""
    total = (features / np.linalg.norm(features, axis=1, keepdims=True)).sum(axis=0)
    return total / np.linalg.norm(total)


NAMINGS = {
    "images": Naming(_by_text_tower, ("a photo of a {}.",), 0.5, 0.8, 1, 0.5),
    "texts": Naming(
        _by_encoder, ("{}", "It is {}.", "a {} one"), 1, 0.55, 0.02, 0.1, (0.15, 0.4, 0.7, 1, 1.25, 1.5)
    ),
}


class Names(NamedTuple):
    """The classes with examples divide their names' probability by the logits of both."""

    vectors: np.ndarray  # [ways, d]
    shown: np.ndarray  # [classes with examples, ways], one-hot
    bias: np.ndarray  # [classes with examples]
    weights: np.ndarray  # [2]: of the examples' logits, and of the names'

    @classmethod
    def alone(cls, vectors: np.ndarray) -> Self:
        return cls(vectors, *(np.zeros(shape, np.float32) for shape in ((0, len(vectors)), 0, 2)))

    @classmethod
    def with_examples(
        cls,
        naming: Naming,
        vectors: np.ndarray,
        points: np.ndarray,
        membership: np.ndarray,
        held_out: HeldOut | None,
    ) -> tuple[Self, HeldOut | None]:
        """`points` are the examples' unit features. None has a say in the weights that it is judged by."""
        present = membership.any(axis=0)
        own, logits = membership[:, present], points @ vectors[present].T
        (count, ways), balance = own.shape, (1 / own.sum(axis=0))[own.argmax(axis=1)]
        bias = naming.centring * np.average(logits, axis=0, weights=balance)
        logits = logits - bias.astype(np.float32)
        chances = np.stack([softmax(np.float32(each) * logits, axis=1)[own] for each in _TEMPERATURES], 1)
        evidence = _log_chance(chances, ways)

        def trust(evidence: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The names' share of the logits, and their temperature."""
            posterior = softmax(evidence + np.log(_PRIOR), axis=-1)
            skill = ((posterior * chances).sum(axis=-1) * ways - 1).clip(0) / (ways - 1)
            share = naming.most_share * skill**naming.skill_power / (count / ways) ** naming.shots_power
            return share, posterior @ _TEMPERATURES

        share, temperature = trust(evidence.sum(0), chances.mean(0))
        if held_out is not None:
            shares, temperatures = trust(evidence.sum(0) - evidence, (chances.sum(0) - chances) / (count - 1))
            by_name = temperatures[:, None] * logits
            overall, each = _corrections(np.array(naming.corrections), shares, by_name, held_out, own)
            share, shares = overall * share, (each * shares)[:, None]
            held_out = held_out._replace(logits=(1 - shares) * held_out.logits + shares * by_name)
        parts = np.eye(len(vectors))[present], bias, np.array([1 - share, share * temperature])
        return cls(vectors, *(part.astype(np.float32) for part in parts)), held_out

    @in_full_precision
    def probabilities(self, features: jax.Array, logits: jax.Array | None) -> jax.Array:
        """[n, ways], given the logits of the classes with examples."""
        by_name = unit(features) @ jnp.asarray(self.vectors).T
        alone = jax.nn.softmax(by_name)
        if logits is None:
            return alone
        both = self.weights[0] * logits + self.weights[1] * (by_name @ self.shown.T - self.bias)
        has_examples = self.shown.sum(axis=0)
        return (
            alone * (1 - has_examples) + (alone @ has_examples[:, None]) * jax.nn.softmax(both) @ self.shown
        )


def _corrections(
    factors: np.ndarray, shares: np.ndarray, by_name: np.ndarray, held_out: HeldOut, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of the factors: given all the examples, and [n], given all the others."""
    if len(factors) == 1:
        return factors[0], factors

    def evidence(factor: float, sharpness: float) -> np.ndarray:
        logits = held_out.logits + factor * shares[:, None] * (by_name - held_out.logits)
        return _log_chance(softmax(sharpness * logits, axis=1)[own], own.shape[1]) * held_out.judged

    each = np.array([[evidence(factor, sharpness) for sharpness in _SHARPNESS] for factor in factors])
    total = each.sum(axis=-1, keepdims=True)
    overall, others = (factors @ softmax(x, axis=(0, 1)).sum(axis=1) for x in (total, total - each))
    return overall[0], others


def _log_chance(chances: np.ndarray, ways: int) -> np.ndarray:
    """Of a label that may be wrong."""
    return np.log((1 - MISLABELLED) * chances + MISLABELLED / ways, dtype=float)

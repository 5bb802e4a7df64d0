"""Classes by their names, for a model with a text tower. The examples say how far to trust them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax
from tqdm.auto import tqdm

from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import in_full_precision
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.heads.selected import MISLABELLED
from fewshot_jax.learners.calibrated import HeldOut
from fewshot_jax.nets.hub import Captions

# What the names' logits may be multiplied by, and the prior of each. At 0 they mean nothing.
_TEMPERATURES, _PRIOR = np.array([0, 0.1, 0.25, 0.5, 1]), np.array([4, 1, 1, 1, 1]) / 8
_MOST_SHARE = 0.8  # Of the logits, for names that label every example rightly, at one shot.
_CENTRING = 0.5  # How much of a name's mean logit over the classes is taken for its bias.


def caption(label: Any) -> str:
    """What the text tower reads for a label such as `012.Barn_Swallow`. Without a letter, that is nothing."""
    name = re.sub(r"^\d+[._]+(?=[^\W\d])", "", label if isinstance(label, str) else "")
    name = " ".join(re.sub(r"[_/]", " ", name).split())
    return f"a photo of a {name}." if any(map(str.isalpha, name)) else ""


def captions_of(classes: Sequence[str] | Mapping[Any, str] | None) -> dict[Any, str]:
    """Each named class's caption. A description is one as it stands."""
    if isinstance(classes, str):
        raise UserError("The classes are one string: give a list of names.")
    if isinstance(classes, Mapping):
        return {np.asarray(label).item(): str(text).strip() for label, text in classes.items()}
    return {label: caption(label) for label in np.asarray(() if classes is None else list(classes)).tolist()}


def text_vectors(model: str, captions: Sequence[str], known: Mapping[str, np.ndarray]) -> np.ndarray:
    """[captions, d], whose products with a picture's unit feature are the model's logits."""
    vectors = dict(known)
    if new := sorted(set(captions) - vectors.keys()):
        text = Captions(model)
        embed, variables = jax.jit(text.tower.apply), jax.device_put({"params": text.params})
        for each in tqdm(new, "Names", leave=False, disable=None):
            vectors[each] = text.scale * np.asarray(unit(embed(variables, text.ids([each]))))[0]
    return np.array([vectors[each] for each in captions], np.float32)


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
        cls, vectors: np.ndarray, points: np.ndarray, membership: np.ndarray, held_out: HeldOut | None
    ) -> tuple[Self, HeldOut | None]:
        """`points` are the examples' unit features. None has a say in the weights that it is judged by."""
        present = membership.any(axis=0)
        own, logits = membership[:, present], points @ vectors[present].T
        (count, ways), balance = own.shape, (1 / own.sum(axis=0))[own.argmax(axis=1)]
        bias = _CENTRING * np.average(logits, axis=0, weights=balance)
        logits = logits - bias.astype(np.float32)
        chances = np.stack([softmax(np.float32(each) * logits, axis=1)[own] for each in _TEMPERATURES], 1)
        evidence = np.log((1 - MISLABELLED) * chances + MISLABELLED / ways, dtype=float)

        def weights(evidence: np.ndarray, chances: np.ndarray) -> np.ndarray:
            posterior = softmax(evidence + np.log(_PRIOR), axis=-1)
            skill = ((posterior * chances).sum(axis=-1) * ways - 1).clip(0) / (ways - 1)
            share = _MOST_SHARE * skill / np.sqrt(count / ways)
            return np.stack([1 - share, share * (posterior @ _TEMPERATURES)])

        if held_out is not None:
            each = weights(evidence.sum(0) - evidence, (chances.sum(0) - chances) / (count - 1))[..., None]
            held_out = held_out._replace(logits=each[0] * held_out.logits + each[1] * logits)
        parts = np.eye(len(vectors))[present], bias, weights(evidence.sum(0), chances.mean(0))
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

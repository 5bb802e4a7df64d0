"""What leaving support examples out says about them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from fewshot_jax.learners.calibrated import HeldOut

# A suspect's own label is less likely than the first, and another is likelier than the second.
_DOUBTED, _PREFERRED = 0.05, 0.5


class Suspect(NamedTuple):
    """An example that, judged without itself, belongs elsewhere."""

    row: int
    label: Any
    likelier: Any
    confidence: float


class Review(NamedTuple):
    """
    Attributes:
        hits: For each example that could be judged, whether it got just its own labels.
        suspects: The likeliest first.
        folds: In how many turns the examples were left out.
    """

    hits: np.ndarray = np.zeros(0, bool)
    suspects: Sequence[Suspect] = ()
    folds: int = 0


def review(
    held_out: HeldOut | None, targets: np.ndarray, classes: list[Any], given_rows: np.ndarray, folds: int = 0
) -> Review:
    """`targets` are [n], or bool [n, ways]. `given_rows` are the examples' places in the user's list."""
    if held_out is None:
        return Review(folds=folds)
    if targets.ndim == 2:
        return Review(np.all(targets == (held_out.logits > 0), axis=1)[held_out.judged], (), folds)
    probabilities = softmax(held_out.logits, axis=1)
    own, likeliest = probabilities[np.arange(len(targets)), targets], probabilities.argmax(axis=1)
    rows = np.flatnonzero(held_out.judged & (own < _DOUBTED) & (probabilities.max(axis=1) > _PREFERRED))
    suspects = [
        Suspect(
            int(given_rows[row]),
            classes[targets[row]],
            classes[likeliest[row]],
            float(probabilities[row].max()),
        )
        for row in rows[np.argsort(own[rows])].tolist()
    ]
    return Review((likeliest == targets)[held_out.judged], suspects, folds)

"""What leaving support examples out says about them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fewshot_jax.learners.calibrated import HeldOut

# A suspect's own label is less likely than the first, and another is likelier than the second.
_DOUBTED, _PREFERRED = 0.05, 0.5


class Suspect(NamedTuple):
    """An example that, judged without itself, belongs elsewhere."""

    row: int
    label: Any
    likelier: Any
    confidence: float


def review(
    held_out: HeldOut | None, targets: np.ndarray, classes: list[Any], given_rows: np.ndarray
) -> tuple[np.ndarray, list[Suspect]]:
    """Whether each example that could be judged got its own label, and the suspects, likeliest first.

    `given_rows` are the examples' places in the user's list.
    """
    if held_out is None:
        return np.zeros(0, bool), []
    probabilities = np.asarray(jax.nn.softmax(held_out.logits))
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
    return (likeliest == targets)[held_out.judged], suspects

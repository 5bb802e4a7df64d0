"""Which labels an answer gives, if any."""

from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.classifier.fitted import Answer, Fitted
from fewshot_jax.errors import UserError


class Rule(NamedTuple):
    """
    Attributes:
        threshold: The least confidence for a label. With several labels, 0 stands for even odds.
        unknown: Whether an input that is far from every class gets none.
        unlabelled: What stands for none.
    """

    threshold: float = 0.0
    unknown: bool = False
    unlabelled: Any = "auto"

    def require_valid(self, fitted: Fitted | None = None) -> None:
        if not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold is {self.threshold}, but must be from 0 to 1.")
        if self.unknown and fitted:
            fitted.require_novelty()

    def rejects(self, fitted: Fitted, answer: Answer) -> bool:
        return bool(self.unknown) and answer.example is None and answer.novelty > fitted.novelty_threshold

    def marks(self, fitted: Fitted, answer: Answer) -> np.ndarray:
        """bool [ways]"""
        return self.guess(fitted, answer, self.threshold) & (not self.rejects(fitted, answer))

    @staticmethod
    def guess(fitted: Fitted, answer: Answer, threshold: float = 0) -> np.ndarray:
        """The marks, however novel the input is."""
        chances = answer.probabilities
        if fitted.multilabel:
            return chances >= (threshold or 0.5)
        return (np.arange(len(chances)) == chances.argmax()) & (chances >= threshold)

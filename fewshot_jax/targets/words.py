"""Targets that a language model answers in words."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import numpy as np

from fewshot_jax.targets.classes import Categorical, Classes

if TYPE_CHECKING:
    from fewshot_jax.task import Examples

MOST_OPTIONS = 200
NEXT_OPTION = -1  # Among a question's tokens, it stands before each option's.


@dataclasses.dataclass(frozen=True)
class Names(Classes):
    """Classes whose names matter. Episodes carry those as `Examples.names`.

    Attributes:
        vocabulary: The definition of the tokeniser that spells them.
        longest: The most tokens of one.
    """

    kind = "named classes"
    vocabulary: str = dataclasses.field(default="", repr=False)
    longest: int = 32
    template: str = "{}"


@dataclasses.dataclass(frozen=True)
class Choices(Categorical):
    """Each input lists options of its own. Targets are int [n], and outputs logits [n, MOST_OPTIONS]."""

    kind = "choices"

    def as_vectors(self, examples: Examples) -> jax.Array:
        return jax.nn.one_hot(examples.targets, MOST_OPTIONS)

    def made_up(self, count: int, ways: int) -> tuple[np.ndarray, None]:
        return np.zeros(count, np.int32), None

"""What a task asks for. A target says how outputs are scored and reported, so that nothing else needs to."""

from collections.abc import Mapping
from typing import Any

from fewshot_jax.targets.base import Estimate, Outputs, Scores, Target
from fewshot_jax.targets.classes import ABSENT_LOGIT, Classes
from fewshot_jax.targets.edits import Edits
from fewshot_jax.targets.mixture import Mixture
from fewshot_jax.targets.reals import Reals
from fewshot_jax.targets.words import Choices, Names

__all__ = [
    "ABSENT_LOGIT",
    "Choices",
    "Classes",
    "Edits",
    "Estimate",
    "Mixture",
    "Names",
    "Outputs",
    "Reals",
    "Scores",
    "Target",
]

_KINDS: dict[str, Any] = {each.kind: each for each in (Classes, Reals, Names, Choices, Edits)}


def from_record(record: Mapping[str, Any]) -> Target:
    """The inverse of `Target.record`."""
    fields = dict(record)
    return _KINDS[fields.pop("kind")](**fields)


def default(ways: int | None) -> Target:
    """The target of examples that name none."""
    return Reals() if ways is None else Classes()

"""What a study asks for."""

import dataclasses
from typing import NamedTuple

from ml_collections import ConfigDict

from fewshot_jax.config.fitting import fitted


class Cell(NamedTuple):
    """One test of a trained run. Every run meets the same episodes in it."""

    dataset: str
    split: str
    ways: int
    shots: int
    predictor: str
    steps: int
    queries: int
    tasks: int
    native_size: bool = False  # Whether the images keep their own size, in place of the run's.
    similarity: bool = False  # Whether to measure CKA before and after the steps too.
    costs: bool = False  # Whether to measure calibration and time too.

    @property
    def episodes(self) -> Cell:
        """What cells with the same inputs have in common."""
        return self._replace(predictor="", steps=0, similarity=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One training run and its tests. Runs that differ only in seed and length share a `name`."""

    name: str
    config: ConfigDict
    cells: tuple[Cell, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", fitted(self.config))

    @property
    def stem(self) -> str:
        """Its name in paths."""
        return self.name.replace(":", "-")

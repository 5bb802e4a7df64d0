"""Datasets as class-indexed uint8 arrays."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from fewshot_jax.errors import UserError

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a network's input. A workdir records it."""

    size: int
    channels: int = 3
    invert: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Images stored class after class."""

    images: np.ndarray  # uint8 [examples, size, size, channels], possibly memory-mapped
    class_names: tuple[str, ...]
    class_sizes: np.ndarray  # int [classes]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Returns the images at `rows`, as uint8 [*rows.shape, size, size, channels]."""
        return np.take(self.images, rows, axis=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Splits that share no class, and what results record about their origin."""

    name: str
    edition: str
    fingerprint: str
    splits: Mapping[str, Split]

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise UserError(f"{self.name} has no {name} split, only {', '.join(self.splits)}.")
        return self.splits[name]

"""Datasets as class-indexed uint8 arrays."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from fewshot_jax.errors import UserError

SPLITS = ("train", "val", "test")
MAX_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a network's input. A workdir records it.

    Attributes:
        crop: Keep this share of the shorter side, from the middle. By default all is squeezed to a square.
        resample: The name of a Pillow filter.
        least_bits: A picture of more than 8 bits is scaled by those that it uses, but by at least these.
    """

    size: int
    channels: int = 3
    invert: bool = False
    crop: float | None = None
    resample: str = "lanczos"
    least_bits: int = 8

    def __post_init__(self) -> None:
        if not 1 <= self.size <= MAX_SIZE:
            raise UserError(f"The image size is {self.size}; choose one from 1 to {MAX_SIZE}.")
        if self.channels not in (1, 3):
            raise UserError(f"Images cannot have {self.channels} channels; choose 1 or 3.")

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """What a model stored. One that does not name `least_bits` was fitted on all 16."""
        return cls(**{"least_bits": 16, **record})

    def with_bits(self, bits: int) -> Self:
        """For a set of pictures whose deepest has `bits`, so that its dark ones stay dark."""
        return dataclasses.replace(self, least_bits=max(self.least_bits, bits))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Images stored class after class."""

    images: np.ndarray  # uint8 [examples, size, size, channels], possibly memory-mapped
    class_names: tuple[str, ...]
    class_sizes: np.ndarray  # int [classes]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Returns the images at `rows`, as uint8 [*rows.shape, size, size, channels]."""
        return np.take(self.images, rows, axis=0)

    def only(self, kept: np.ndarray) -> "Split":
        """The examples that `kept`, bool [examples], marks. A class that keeps none goes too."""
        sizes = np.add.reduceat(kept, np.cumsum(self.class_sizes) - self.class_sizes, dtype=int)
        names = tuple(itertools.compress(self.class_names, sizes))
        return _Subset(self.images, names, sizes[sizes > 0], self, np.flatnonzero(kept))


@dataclasses.dataclass(frozen=True, eq=False)
class _Subset(Split):
    """It copies nothing: `images` is still the whole split's, and `take` finds its own rows there."""

    whole: Split
    rows: np.ndarray

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.whole.take(self.rows[rows])


class LazySplits(Mapping[str, Split]):
    """Splits whose classes are known, and whose images are decoded on first use."""

    def __init__(self, class_names: Mapping[str, tuple[str, ...]], decode: Callable[[str], Split]):
        self.class_names = class_names
        self._decode = decode
        self._decoded: dict[str, Split] = {}

    def __getitem__(self, name: str) -> Split:
        if name not in self:
            raise KeyError(name)
        if name not in self._decoded:
            self._decoded[name] = self._decode(name)
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.class_names

    def __iter__(self) -> Iterator[str]:
        return iter(self.class_names)

    def __len__(self) -> int:
        return len(self.class_names)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Splits that share no class, and what results record about their origin."""

    name: str
    edition: str
    fingerprint: str
    splits: Mapping[str, Split]
    missing_split_remedy: str = "add classes for it, in a folder of that name or by a table's `split` column"
    # For each split, what identifies each row's picture. Data that is not pictures has none.
    digests: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, kw_only=True)

    def split(self, name: str) -> Split:
        self._require(name)
        return self.splits[name]

    def class_names(self, split: str) -> tuple[str, ...]:
        """Returns a split's classes without decoding its images."""
        self._require(split)
        if isinstance(self.splits, LazySplits):
            return self.splits.class_names[split]
        return self.splits[split].class_names

    def _require(self, split: str) -> None:
        if split not in self.splits:
            remedy = self.missing_split_remedy if split in SPLITS else "choose one of those"
            raise UserError(f"{self.name} has no {split} split, only {', '.join(self.splits)}; {remedy}.")

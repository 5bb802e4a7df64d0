"""Datasets as arrays of inputs, stored class after class."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.errors import UserError
from fewshot_jax.targets import Classes, Target

SPLITS = ("train", "val", "test")


class Format(NamedTuple):
    """What a dataset's inputs and targets are. A model keeps that of its training data."""

    encoding: Encoding
    target: Target = Classes()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Split:
    """One split's examples, stored class after class.

    Attributes:
        inputs: [examples, *encoding.shape], possibly memory-mapped. Sequences are object [examples].
        class_sizes: int [classes]
        targets: [examples, ...], unless the classes are the targets. Each class is then a whole group.
        groups: Each class's group, such as a patient. Splits keep groups apart, and no episode mixes them.
        families: Each class's family, such as an alphabet. Episodes of variable size stay within one.
        recordings: int [examples], equal for neighbours cut from one. An episode takes one of those.
    """

    inputs: np.ndarray
    class_names: tuple[str, ...]
    class_sizes: np.ndarray
    _: dataclasses.KW_ONLY
    targets: np.ndarray | None = None
    groups: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    recordings: np.ndarray | None = None

    @property
    def recording_starts(self) -> np.ndarray:
        """The first row of each recording in each class. By default every example is a recording."""
        if self.recordings is None:
            return np.arange(self.class_sizes.sum())
        changes = np.flatnonzero(np.diff(self.recordings)) + 1
        return np.union1d(changes, np.cumsum(self.class_sizes) - self.class_sizes)

    @property
    def draw_sizes(self) -> np.ndarray:
        """int [classes]: the most examples of each that one episode can have."""
        return np.diff(np.searchsorted(self.recording_starts, np.cumsum(self.class_sizes)), prepend=0)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The inputs at `rows`: [*rows.shape, *encoding.shape]."""
        return np.take(self.inputs, rows, axis=0)

    def only(self, kept: np.ndarray) -> Split:
        """The examples that `kept`, bool [examples], marks. A class that keeps none goes too."""
        sizes = np.add.reduceat(kept, np.cumsum(self.class_sizes) - self.class_sizes, dtype=int)
        names, groups, families = (
            tuple(itertools.compress(each, sizes)) for each in (self.class_names, self.groups, self.families)
        )
        targets = None if self.targets is None else self.targets[kept]
        return _Subset(
            self.inputs,
            names,
            sizes[sizes > 0],
            self,
            np.flatnonzero(kept),
            targets=targets,
            groups=groups,
            families=families,
            recordings=None if self.recordings is None else self.recordings[kept],
        )

    def __repr__(self) -> str:
        return f"Split({len(self.class_names):,} classes, {self.class_sizes.sum():,} examples)"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Subset(Split):
    """It copies nothing: `inputs` is still the whole split's, and `take` finds its own rows there."""

    whole: Split
    rows: np.ndarray

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.whole.take(self.rows[rows])


class LazySplits(Mapping[str, Split]):
    """Splits whose classes are known, and whose inputs are decoded on first use."""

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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Splits that share no class, or no group, and what results record about their origin.

    Attributes:
        digests: For each split, what identifies each example's input, where copies would be leaks.
        is_benchmark: Whether it keeps the few copies between its own splits, as published results do.
        reopen: The same data in another format and, if the flag is set, for testing only.
    """

    name: str
    edition: str
    fingerprint: str
    splits: Mapping[str, Split]
    encoding: Encoding
    target: Target = dataclasses.field(default_factory=Classes)
    _: dataclasses.KW_ONLY
    digests: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    is_benchmark: bool = False
    missing_split_remedy: str = "add classes for it, in a folder of that name or by a table's `split` column"
    reopen: Callable[[Format, bool], Dataset] | None = None

    @property
    def format(self) -> Format:
        """Its encoding and its target."""
        return Format(self.encoding, self.target)

    def split(self, name: str) -> Split:
        """The `train`, `val` or `test` split."""
        self._require(name)
        return self.splits[name]

    def class_names(self, split: str) -> tuple[str, ...]:
        """A split's classes, without decoding its inputs."""
        self._require(split)
        if isinstance(self.splits, LazySplits):
            return self.splits.class_names[split]
        return self.splits[split].class_names

    def groups(self, split: str) -> tuple[str, ...]:
        """For each of a split's classes, what the splits keep apart: its group, or else itself."""
        own = () if isinstance(self.splits, LazySplits) else self.split(split).groups
        return own or self.class_names(split)

    def __repr__(self) -> str:
        counts = " / ".join(f"{len(set(self.groups(split))):,} {split}" for split in self.splits)
        has_groups = not isinstance(self.splits, LazySplits) and any(
            each.groups for each in self.splits.values()
        )
        shape = f" of {'x'.join(map(str, self.encoding.shape))}" * (not self.encoding.is_sequence)
        inputs = self.encoding.kind + shape
        return f"Dataset({self.name!r}: {counts} {'groups' if has_groups else 'classes'}; {inputs})"

    def _require(self, split: str) -> None:
        if split not in self.splits:
            remedy = self.missing_split_remedy if split in SPLITS else "choose one of those"
            raise UserError(f"{self.name} has no {split} split, only {', '.join(self.splits)}; {remedy}.")

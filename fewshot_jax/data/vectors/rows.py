"""Datasets of feature vectors or signals, with classes or real targets, and perhaps with groups."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.data import columns
from fewshot_jax.data.arrangement import Catalogue
from fewshot_jax.data.class_split import FEWEST_TO_SPLIT
from fewshot_jax.data.dataset import Dataset, Format, Split
from fewshot_jax.data.files.entries import digest_of
from fewshot_jax.data.vectors.standardisation import Standardisation, time_first
from fewshot_jax.errors import UserError
from fewshot_jax.targets import Classes, Reals

logger = logging.getLogger(__name__)

_MOST_NAMED = 12
DISTINCTIVE_VALUES = 8


def from_features(
    inputs: ArrayLike,
    labels: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    name: str = "arrays",
) -> Dataset:
    """Makes a dataset of labelled feature vectors or signals, standardised on its training split.

    Args:
        inputs: [examples, features], or signals [examples, length, channels].
        labels: Each example's class, as numbers or strings.
        groups: Each example's patient, device or the like. An episode then stays within one group, and the
            splits keep groups apart, and not classes.
        splits: "train", "val" or "test" for each example. By default the classes or groups are split by name.
        name: What messages and results call the data.
    """
    return Rows.of(
        name, inputs, labels=labels, groups=groups, splits=splits, headings=headings_of(inputs)
    ).dataset()


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Checked examples in the data's own order and units."""

    name: str
    inputs: np.ndarray
    labels: Sequence[str] | None
    targets: np.ndarray | None  # float64 [examples, outputs]
    groups: Sequence[str] | None
    splits: Sequence[str]
    headings: Sequence[str] = ()  # Of the features.

    @classmethod
    def of(
        cls,
        name: str,
        inputs: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        targets: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        splits: ArrayLike | None = None,
        headings: Sequence[str] = (),
    ) -> Rows:
        count = len(x := numbers(inputs, "inputs", most_axes=3))
        y = None if targets is None else numbers(targets, "targets").astype(np.float64)
        if y is not None and len(y) != count:
            raise UserError(f"targets has shape {y.shape}: give one for each of the {count} inputs.")
        return cls(
            name,
            x.copy() if y is None else x.astype(np.float64),
            None if labels is None else columns.class_names(labels, "labels", count),
            y,
            None
            if groups is None
            else (columns.class_names if y is None else columns.names)(groups, "groups", count),
            columns.split_names(splits, count),
            headings,
        )

    @property
    def kinds(self) -> tuple[str, str]:
        """Of its encoding and its target."""
        return Standardisation.kind, (Classes if self.targets is None else Reals).kind

    def summary(self) -> str:
        """How they were read, for the user to check."""
        count, *shape = time_first(self.inputs).shape
        kind = (
            f"signals of {shape[0]:,} samples in {shape[1]} channel(s)"
            if shape[1:]
            else f"rows of {shape[0]:,} feature(s)"
        )
        kind += f" ({', '.join(self.headings[:_MOST_NAMED])}{', ...' * (shape[0] > _MOST_NAMED)})" * bool(
            self.headings
        )
        counts = {"classes": self.labels, "groups": self.groups}
        return f"{count:,} {kind}" + "".join(
            f", {len(set(each)):,} {noun}" for noun, each in counts.items() if each
        )

    def dataset(self, wanted: Format | None = None, for_testing: bool = False) -> Dataset:
        """In the `wanted` format, or in the one that standardises its training split."""
        parts, digests = self._split(for_testing)
        first = parts.get("train") or next(iter(parts.values()))
        encoding, target = wanted or (
            Standardisation.of(first.inputs, self.headings),
            Classes() if first.targets is None else Reals.of(first.targets),
        )
        assert isinstance(encoding, Standardisation)
        splits = {}
        for split, part in parts.items():
            inputs = encoding.encode(self.matched(part.inputs, encoding), self.name)
            splits[split] = dataclasses.replace(
                part, inputs=inputs, targets=self._encoded(part.targets, target)
            )
        edition = f"{'x'.join(map(str, encoding.shape))} inputs"
        edition += "" if self.targets is None else f", {self.targets.shape[1]} targets"
        return Dataset(
            self.name,
            edition,
            _fingerprint(parts),
            splits,
            encoding,
            target,
            missing_split_remedy="give some of its rows that split",
            digests=digests,
            reopen=self.dataset,
        )

    def matched(self, inputs: np.ndarray, encoding: Standardisation) -> np.ndarray:
        """The columns that the encoding names, in its order, if both it and these rows have headings."""
        return (
            inputs[:, encoding.places(self.headings, self.name)]
            if self.headings and encoding.names
            else inputs
        )

    def _encoded(self, values: np.ndarray | None, target: object) -> np.ndarray | None:
        if values is None:
            return None
        assert isinstance(target, Reals)
        if values.shape[1] != len(target.mean):
            raise UserError(
                f"{self.name} has {values.shape[1]} targets, but the model has {len(target.mean)}."
            )
        return target.encode(values)

    def _split(self, for_testing: bool) -> tuple[dict[str, Split], dict[str, np.ndarray]]:
        """The splits, and their rows' digests."""
        is_undivided = self.groups is None and not for_testing and set(self.splits) == {"train"}
        if is_undivided and (classes := len(set(self.labels or ()))) < FEWEST_TO_SPLIT:
            raise UserError(
                f"{self.name} has {classes} classes and no groups, too few to test on new ones: give each "
                "row's patient or device in a column headed `group`, or an array named `groups`."
            )
        catalogue = Catalogue(self.labels, self.groups, self.splits, self._digests)
        numbered, notices = catalogue.arranged(self.name, "row", for_testing)
        for notice in notices:
            self._say(notice)
        parts, digests = {}, dict[str, np.ndarray]()
        for split, part in numbered.items():
            digests |= {} if self._digests is None else {split: np.take(self._digests, part.inputs)}
            targets = None if self.targets is None else self.targets[part.inputs]
            parts[split] = dataclasses.replace(part, inputs=self.inputs[part.inputs], targets=targets)
        return parts, digests

    @functools.cached_property
    def _digests(self) -> list[int] | None:
        """What identifies each labelled row, unless rows are so plain that two may be equal by chance."""
        sample = self.inputs[:: max(1, len(self.inputs) // 100)]
        if self.labels is None or np.median([len(np.unique(row)) for row in sample]) < DISTINCTIVE_VALUES:
            return None
        return [digest_of(np.float32(row).tobytes()) for row in time_first(self.inputs)]

    @functools.cached_property
    def _say(self) -> Callable[[str], None]:
        return functools.cache(functools.partial(logger.warning, "%s"))


def headings_of(inputs: object) -> list[str]:
    """A data frame's, if they are text."""
    headings = list(getattr(inputs, "columns", ()))
    return headings if all(isinstance(each, str) for each in headings) else []


def is_matrix(values: Any) -> bool:
    """Whether they are rows of numbers, and not a list or a column of something else."""
    if getattr(values, "ndim", 0) == 1 and len(values) and np.asarray(values).dtype.kind in "biuf":
        raise UserError(f"The inputs have shape {values.shape}: give a row for each, as [inputs, features].")
    if len(getattr(values, "shape", ())) == 2:
        return values.shape[1] > 1 or np.asarray(values).dtype.kind in "biuf"
    first = np.asarray(values[0] if isinstance(values, list | tuple) and values else None)
    return first.ndim == 1 and first.dtype.kind in "biuf"


def numbers(values: ArrayLike, what: str, most_axes: int = 2) -> np.ndarray:
    """Finite numbers with a row for each example, and at least two axes."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UserError(f"The {what} differ in length: cut or pad them to one.") from error
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= most_axes or not array.size:
        raise UserError(f"{what} is {array.dtype} of shape {array.shape}: give numbers, one row per example.")
    if not (finite := np.isfinite(array).reshape(len(array), -1).all(axis=1)).all():
        raise UserError(f"{what}[{finite.argmin()}] is not finite: fill it in or leave the row out.")
    return array[:, None] if array.ndim == 1 else array


def _fingerprint(parts: dict[str, Split]) -> str:
    digest = hashlib.sha256()
    for split, part in parts.items():
        digest.update(repr((split, part.class_names, part.class_sizes.tolist())).encode())
        for array in (each for each in (part.inputs, part.targets) if each is not None):
            digest.update(np.ascontiguousarray(array, np.float64).data)
    return digest.hexdigest()[:16]

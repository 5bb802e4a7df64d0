"""Finds pictures that occur more than once."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.index import Picture

Pair = tuple[Picture, Picture]


class Duplicates(NamedTuple):
    """Pairs of an original and its copy. The original is the one in the earliest split."""

    across_splits: list[Pair]
    across_classes: list[Pair]
    within_class: list[Pair]


def find_duplicates(pictures: Sequence[Picture], split_of: Mapping[str, str]) -> Duplicates:
    counts = collections.Counter(picture.digest for picture in pictures)
    repeated = [picture for picture in pictures if counts[picture.digest] > 1]
    repeated.sort(key=lambda picture: (SPLITS.index(split_of[picture.label]), picture.label, picture.name))
    found = Duplicates([], [], [])
    first: dict[int, Picture] = {}
    first_in_class: dict[tuple[int, str], Picture] = {}
    for picture in repeated:
        original = first.setdefault(picture.digest, picture)
        classmate = first_in_class.setdefault((picture.digest, picture.label), picture)
        if split_of[original.label] != split_of[picture.label]:
            found.across_splits.append((original, picture))
        elif classmate is not picture:
            found.within_class.append((classmate, picture))
        elif original is not picture:
            found.across_classes.append((original, picture))
    return found


def describe(pairs: Sequence[Pair], where: str, outcome: str) -> list[str]:
    """Returns one line about `pairs`, or none if there are none."""
    examples = "; ".join(f"{copy.name} = {original.name}" for original, copy in pairs[:3])
    more = "; ..." if len(pairs) > 3 else ""
    line = f"{len(pairs):,} duplicate image(s), identical to one {where}, {outcome}: {examples}{more}"
    return [line] if pairs else []

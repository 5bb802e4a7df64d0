"""Finds items that occur more than once."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.files.entries import Item

Pair = tuple[Item, Item]


class Duplicates(NamedTuple):
    """Pairs of an original and its copy. The original is the one in the earliest split."""

    across_splits: list[Pair]
    across_classes: list[Pair]
    within_class: list[Pair]


def find_duplicates(items: Sequence[Item], split_of: Mapping[str, str]) -> Duplicates:
    counts = collections.Counter(item.digest for item in items)
    repeated = [item for item in items if counts[item.digest] > 1]
    repeated.sort(key=lambda item: (SPLITS.index(split_of[item.label]), item.label, item.name))
    found = Duplicates([], [], [])
    first: dict[int, Item] = {}
    first_in_class: dict[tuple[int, str], Item] = {}
    for item in repeated:
        original = first.setdefault(item.digest, item)
        classmate = first_in_class.setdefault((item.digest, item.label), item)
        if split_of[original.label] != split_of[item.label]:
            found.across_splits.append((original, item))
        elif classmate is not item:
            found.within_class.append((classmate, item))
        elif original is not item:
            found.across_classes.append((original, item))
    return found


def describe(pairs: Sequence[Pair], noun: str, where: str, outcome: str) -> list[str]:
    """Returns one line about `pairs`, or none if there are none."""
    examples = "; ".join(f"{copy.name} = {original.name}" for original, copy in pairs[:3])
    more = "; ..." if len(pairs) > 3 else ""
    line = f"{len(pairs):,} duplicate {noun}(s), identical to one {where}, {outcome}: {examples}{more}"
    return [line] if pairs else []

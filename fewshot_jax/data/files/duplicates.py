"""Finds items that occur more than once."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.files.entries import Item
from fewshot_jax.errors import UserError

Pair = tuple[Item, Item]


class Duplicates(NamedTuple):
    """Pairs of an original and its copy. The original is the one in the earliest split."""

    across_splits: list[Pair]
    across_classes: list[Pair]
    within_class: list[Pair]


def find_duplicates(items: Sequence[Item], split_of: Mapping[str, str]) -> Duplicates:
    counts = collections.Counter(item.digest for item in items)
    repeated = [item for item in items if counts[item.digest] > 1]
    # Shorter names come first, so that row 20 precedes row 100, and `a.png` precedes `a copy.png`.
    repeated.sort(
        key=lambda item: (SPLITS.index(split_of[item.label]), item.label, len(item.name), item.name)
    )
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


def without_copies(
    items: Sequence[Item], split_of: Mapping[str, str], noun: str
) -> tuple[list[Item], list[str]]:
    """The items but for copies in a later split or in the same class, and notices for the user."""
    found = find_duplicates(items, split_of)
    notices = describe(found.across_splits, noun, "in another split", "left out")
    notices += describe(found.within_class, noun, "in the same class", "left out")
    notices += describe(found.across_classes, noun, "in another class", "kept; check the labels")
    left_out = {id(copy) for _, copy in found.across_splits + found.within_class}
    kept = [item for item in items if id(item) not in left_out]
    if emptied := split_of.keys() - {item.label for item in kept}:
        original, copy = next(pair for pair in found.across_splits if pair[1].label == min(emptied))
        raise UserError(
            f"Class {copy.label!r} holds only copies of other classes' {noun}s "
            f"({copy.name} = {original.name}); remove it."
        )
    return kept, notices

"""Puts labelled examples that are in memory into splits, class after class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewshot_jax.data.class_split import assign_splits
from fewshot_jax.data.dataset import SPLITS, Split
from fewshot_jax.data.files import duplicates
from fewshot_jax.data.files.entries import Item


class Catalogue(NamedTuple):
    """What is known of each example besides its input. A class is a label, a group, or a label in a group.

    Attributes:
        splits: The given ones.
        digests: What identifies each input, where copies would be leaks.
        names: What messages call each, if not its row number.
    """

    labels: Sequence[str] | None
    groups: Sequence[str] | None
    splits: Sequence[str | None]
    digests: Sequence[int] | None = None
    names: Sequence[str] = ()

    def arranged(self, name: str, noun: str, for_testing: bool) -> tuple[dict[str, Split], list[str]]:
        """Splits whose inputs are row numbers, without leaking copies, and notices for the user."""
        keys = [each for each in (self.groups, self.labels) if each is not None]
        given = set(zip(keys[0], self.splits, strict=True))
        split_of, notices = assign_splits(name, given, for_testing, self.groups is not None)
        class_of = list(zip(*keys, strict=True))
        kept, copies = self._without_copies(name, noun, class_of, split_of)
        members: dict[tuple[str, ...], list[int]] = {}
        for row in kept:
            members.setdefault(class_of[row], []).append(row)
        parts = {}
        for split in SPLITS:
            if classes := sorted(key for key in members if split_of[key[0]] == split):
                parts[split] = Split(
                    np.concatenate([members[key] for key in classes]),
                    tuple(map("/".join, classes)),
                    np.array([len(members[key]) for key in classes]),
                    groups=() if self.groups is None else tuple(key[0] for key in classes),
                )
        return parts, notices + copies

    def _without_copies(
        self, name: str, noun: str, class_of: list[tuple[str, ...]], split_of: dict[str, str]
    ) -> tuple[Sequence[int], list[str]]:
        if self.digests is None:
            return range(len(class_of)), []
        rows = {
            Item(self.names[row] if self.names else f"{name}[{row}]", "/".join(key), None, digest, 0): row
            for row, (key, digest) in enumerate(zip(class_of, self.digests, strict=True))
        }
        homes = {"/".join(key): split_of[key[0]] for key in set(class_of)}
        kept, notices = duplicates.without_copies(list(rows), homes, noun)
        return [rows[item] for item in kept], notices

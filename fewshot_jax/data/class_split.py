"""Assigns classes to train, val and test, so that no class is in two of them."""

import collections
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.errors import UserError

_USUAL_WAYS = 5
_MIN_WAYS = 2
FEWEST_TO_SPLIT = len(SPLITS) * _MIN_WAYS
_HELD_OUT_SHARES = {"test": 0.2, "val": 0.16}  # miniImageNet's.
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(word: str) -> str | None:
    return _SPELLINGS.get(word.lower())


def split_word_in(name: str) -> str | None:
    """The split that is a word of a name such as `seg_train` or `TestSet`."""
    return next(filter(None, map(split_named, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))), None)


def split_within(name: str) -> str | None:
    """The split that a name contains anywhere, as `trainset` does, but also `festival`."""
    return split_word_in(name) or next((split for split in SPLITS if split in name.lower()), None)


def require_distinct_spellings(places: Mapping[str, str]) -> None:
    """One class typed in two ways would become two. `places` says where each label was found."""
    seen: dict[str, str] = {}
    for label in places:
        plain = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label).casefold()))
        key = plain.replace(" ", "").rstrip(".,;")
        # Single characters, such as "A" and "a", are different classes in handwriting data.
        other = seen.setdefault(key if key and len(label.rpartition("/")[2]) > 1 else label, label)
        if other != label:
            raise UserError(
                f"There is a class {other!r} ({places[other]}) and a class {label!r} ({places[label]}); "
                "spell them alike if they are one, or more differently if not."
            )


def assign_splits(
    name: str, given: Iterable[tuple[str, str | None]], for_testing: bool = False, are_groups: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Takes (class, given split) pairs. Returns each class's split, and notices for the user.

    With `for_testing`, data that holds out no classes of its own has only test classes. With `are_groups`,
    the names are those of groups, and are kept apart in the same way.
    """
    one, many = ("group", "groups") if are_groups else ("class", "classes")
    classes = collections.defaultdict(set)
    for label, split in given:
        classes[split or "train"].add(label)
    train, val, test = (classes[split] for split in SPLITS)
    shared = train & val | train & test | val & test
    if for_testing and val | test <= train:
        return dict.fromkeys(train, "test"), []
    notices = []
    if shared and val | test <= train:
        notices.append(
            f"The given splits of {name} hold the same {many}. Few-shot tests need unseen {many}, "
            f"so the examples were pooled and split by {one} instead."
        )
        val = test = set()
    elif shared:
        label = min(shared)
        where = " and ".join(split for split in SPLITS if label in classes[split])
        raise UserError(f"{one.title()} {label!r} of {name} is in {where}; keep each {one} in one split.")

    split_of = dict.fromkeys(train, "train") | dict.fromkeys(val, "val") | dict.fromkeys(test, "test")
    if not val and not test:
        needed = (
            f"{name} has {len(train)} class(es), but three splits need at least {FEWEST_TO_SPLIT}, and "
            f"{3 * _USUAL_WAYS} for {_USUAL_WAYS}-way tasks; add classes, move them into test/ to only "
            "evaluate, or use `fewshot predict` with a model trained on other classes."
        )
        if len(train) < FEWEST_TO_SPLIT and are_groups:
            raise UserError(
                f"{name} has {len(train)} groups: give at least {FEWEST_TO_SPLIT}, or their splits."
            )
        if len(train) < FEWEST_TO_SPLIT:
            raise UserError(needed)
        if len(train) < 3 * _USUAL_WAYS and not are_groups:
            notices.append(needed)
        split_of |= _hold_out(train, ("test", "val"))
    elif not val and len(train) >= 2 * _MIN_WAYS:
        notices.append(f"{name} has no val split, so some of its train {many} were set aside as one.")
        split_of |= _hold_out(train, ("val",))
    return split_of, notices


def _hold_out(labels: set[str], splits: tuple[str, ...]) -> dict[str, str]:
    """Nested classes such as `robin/2023` go with their highest parent that leaves every split enough."""
    for depth in itertools.count(1):  # At the full depth each class is alone, which always succeeds.
        groups = collections.defaultdict(list)
        for label in labels:
            groups["/".join(label.split("/")[:depth])].append(label)
        if split_of := _hold_out_groups(groups, splits):
            return split_of
    raise AssertionError


def _hold_out_groups(groups: dict[str, list[str]], splits: tuple[str, ...]) -> dict[str, str] | None:
    """Draws groups by a hash of their names, so that alphabetical neighbours don't stay together."""
    total = sum(map(len, groups.values()))
    fewest = min(_USUAL_WAYS, total // (len(splits) + 1))
    left = sorted(groups, key=lambda name: hashlib.sha256(json.dumps(name).encode()).digest())
    left.sort(key=lambda name: len(groups[name]) > total / 2)  # Such a group belongs in train.
    split_of: dict[str, str] = {}
    for split in splits:
        wanted = len(split_of) + max(fewest, round(_HELD_OUT_SHARES[split] * total))
        while left and len(split_of) < wanted:
            split_of |= dict.fromkeys(groups[left.pop(0)], split)
    return split_of if total - len(split_of) >= max(fewest, total // 3) else None

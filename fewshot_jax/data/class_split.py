"""Assigns classes to train, val and test, so that no class is in two of them."""

import collections
import hashlib
import json
from collections.abc import Iterable

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.errors import UserError

_USUAL_WAYS = 5
_MIN_WAYS = 2
_HELD_OUT_SHARES = {"test": 0.2, "val": 0.16}  # miniImageNet's.
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(word: str) -> str | None:
    return _SPELLINGS.get(word.lower())


def assign_splits(name: str, given: Iterable[tuple[str, str | None]]) -> tuple[dict[str, str], list[str]]:
    """Takes (class, given split) pairs. Returns each class's split, and notices for the user."""
    classes = collections.defaultdict(set)
    for label, split in given:
        classes[split or "train"].add(label)
    train, val, test = (classes[split] for split in SPLITS)
    shared = train & val | train & test | val & test
    notices = []
    if shared and val | test <= train:
        notices.append(
            f"The given splits of {name} hold the same classes. Few-shot tests need unseen classes, "
            "so the images were pooled and split by class instead."
        )
        val = test = set()
    elif shared:
        label = min(shared)
        where = " and ".join(split for split in SPLITS if label in classes[split])
        raise UserError(f"Class {label!r} of {name} is in {where}; keep each class in one split.")

    split_of = dict.fromkeys(train, "train") | dict.fromkeys(val, "val") | dict.fromkeys(test, "test")
    if not val and not test:
        needed = (
            f"{name} has {len(train)} class(es), but three splits need at least {3 * _MIN_WAYS}, and "
            f"{3 * _USUAL_WAYS} for {_USUAL_WAYS}-way tasks; add classes, move them into test/ to only "
            "evaluate, or use `fewshot predict` with a model trained on other classes."
        )
        if len(train) < 3 * _MIN_WAYS:
            raise UserError(needed)
        if len(train) < 3 * _USUAL_WAYS:
            notices.append(needed)
        split_of |= _hold_out(train, ("test", "val"))
    elif not val and len(train) >= 2 * _MIN_WAYS:
        notices.append(f"{name} has no val split, so some of its train classes were set aside as one.")
        split_of |= _hold_out(train, ("val",))
    return split_of, notices


def _hold_out(labels: set[str], splits: tuple[str, ...]) -> dict[str, str]:
    """Draws classes by a hash of their names, so that alphabetical neighbours don't stay together."""
    shuffled = iter(sorted(labels, key=lambda label: hashlib.sha256(json.dumps(label).encode()).digest()))
    fewest = min(_USUAL_WAYS, len(labels) // (len(splits) + 1))
    return {
        next(shuffled): split
        for split in splits
        for _ in range(max(fewest, round(_HELD_OUT_SHARES[split] * len(labels))))
    }

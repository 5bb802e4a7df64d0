"""Keeps the classes, groups and inputs that a run has seen out of its validation and tests."""

import dataclasses
import functools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.data.dataset import Dataset
from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)

_warn_once = functools.cache(functools.partial(logger.warning, "%s"))

_ON_IMAGENET = re.compile(r"dinov2|google/vit|microsoft/resnet|in(1|21|22)k", re.IGNORECASE)
_NO_DIGESTS = dict.fromkeys(("train", "val"), np.zeros(0, np.int64))


class Seen(NamedTuple):
    """What a run, with its earlier stages, was trained and validated on."""

    classes: tuple[dict[str, Any], ...] = ()  # Each dataset's name under `dataset`, and its splits' classes.
    digests: Mapping[str, np.ndarray] = _NO_DIGESTS  # Of the train and val splits' inputs.

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> Seen:
        def classes(dataset: Dataset) -> dict[str, Any]:
            return {"dataset": dataset.name} | {
                split: list(dict.fromkeys(dataset.groups(split))) for split in dataset.splits
            }

        return cls.joined(cls((classes(each),), {**_NO_DIGESTS, **each.digests}) for each in datasets)

    @classmethod
    def joined(cls, parts: Iterable[Seen]) -> Seen:
        classes, digests = zip(cls(), *parts, strict=True)
        joined = {
            split: np.unique(np.concatenate([each[split] for each in digests])) for split in _NO_DIGESTS
        }
        return cls(sum(classes, ()), joined)


def backbone_saw_classes(backbone: str | None, dataset: str) -> str:
    """`yes`, `unknown` or, without a pretrained `backbone`, `no`. Unlike a run's, they cannot be left out."""
    if backbone is None:
        return "no"
    if dataset != "mini_imagenet" or not _ON_IMAGENET.search(backbone):
        return "unknown"
    _warn_once(f"{backbone} was pretrained on ImageNet, so the classes of {dataset} are not new to it.")
    return "yes"


def unseen(dataset: Dataset, split: str, seen: Seen) -> Dataset:
    """The dataset with what `split` has besides `seen`. If anything is left out, its edition says so.

    A class counts as seen if it has a seen class's name, or if half its inputs were seen.
    """
    if split == "train":
        return dataset
    earlier = ("train", "val") if split == "test" else ("train",)
    names = {name for each in seen.classes for part in earlier for name in each.get(part, ())}
    whole = dataset.split(split)
    owner = np.repeat(np.arange(len(whole.class_sizes)), whole.class_sizes)
    copied = np.zeros(len(owner), bool)
    is_own_benchmark = dataset.is_benchmark and any(each["dataset"] == dataset.name for each in seen.classes)
    if split in dataset.digests and not is_own_benchmark:
        copied = np.isin(dataset.digests[split], np.concatenate([seen.digests[part] for part in earlier]))
    known = np.array([name in names for name in dataset.groups(split)])
    known |= 2 * np.bincount(owner, copied) >= whole.class_sizes
    if not (left_out := copied | known[owner]).any():
        return dataset

    example = whole.class_names[owner[left_out.argmax()]]
    if left_out.all():
        raise UserError(
            f"The run has seen every {split} class of {dataset.name}, such as {example!r}, by name or by its "
            "contents: use other classes, or rename those that only share a name."
        )
    others = left_out & ~known[owner]
    less = f"less {known.sum()} seen {split} classes and {others.sum()} other seen {dataset.encoding.kind}"
    logger.warning("%s is used %s, such as those of %r.", dataset.name, less, example)
    return dataclasses.replace(
        dataset, edition=f"{dataset.edition}; {less}", splits={split: whole.only(~left_out)}, digests={}
    )

"""Datasets of pictures and what becomes of them. Every split has the same tasks, on pictures of its own."""

import hashlib
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.data.dataset import SPLITS, Dataset, Split
from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import digest_of
from fewshot_jax.data.generated import shapes
from fewshot_jax.data.images import loading, masks
from fewshot_jax.data.images.edits import EDITS, Edit
from fewshot_jax.data.images.pictures import Pictures
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.runtime.paths import user_path
from fewshot_jax.targets import Edits

MOST_PICTURES, _MOST_VALUES = 5000, 2**26  # In a folder, or in a split of other data.
_SHARES = ("test", "val", *["train"] * 8)


class _Part(NamedTuple):
    pictures: np.ndarray  # uint8 [n, h, w, channels]
    masks: np.ndarray | None = None  # The same.


def load(
    name: str, encoding: Any, labelled: Callable[[], Dataset], edits: Mapping[str, Edit] = EDITS
) -> Dataset:
    """A folder's pictures are split by content. Other data opens by `labelled`, and keeps its splits."""
    most = min(MOST_PICTURES, _MOST_VALUES // math.prod(encoding.shape))
    if name == shapes.NAME:
        drawn, reader = shapes.drawn(), Pictures(encoding)
        whole = _Part(
            *(
                np.stack([reader.encode(x, name) for x in each[_spread(len(each), most)]])
                for each in drawn[:2]
            )
        )
        return _dataset(name, _divided(whole, np.arange(len(whole.pictures))), encoding, edits)
    if name not in loading.BENCHMARKS and (folder := user_path(name).absolute()).is_dir():
        whole = _read(folder, encoding, most)
        return _dataset(folder.name, _divided(whole, _digests(whole.pictures)), encoding, edits)
    source = labelled()
    parts = {key: _Part(x.take(_spread(x.class_sizes.sum(), most))) for key, x in source.splits.items()}
    return _dataset(source.name, parts, encoding, edits)


def _read(folder: Path, encoding: Preprocessing, most: int) -> _Part:
    reader, has_masks = Pictures(encoding), masks.are_in(folder)
    paths = listing.unlabelled(folder / masks.IMAGES if has_masks else folder, IMAGES).items
    paths = [paths[row] for row in _spread(len(paths), most)]
    pictures = np.stack([reader.encode(reader.read(path, path), path) for path in paths])
    if not has_masks:
        return _Part(pictures)
    return _Part(pictures, np.stack([reader.encode(each, "") for each in masks.foregrounds(folder, paths)]))


def _divided(whole: _Part, keys: np.ndarray) -> dict[str, _Part]:
    """Of pictures with one key, only the first stays."""
    keys, rows = np.unique(keys, return_index=True)
    homes = np.take(_SHARES, keys % len(_SHARES))
    chosen = {split: rows[homes == split] for split in SPLITS if split in homes}
    return {split: _Part(*(x[own] for x in whole if x is not None)) for split, own in chosen.items()}


def _dataset(
    name: str, parts: Mapping[str, _Part], encoding: Preprocessing, edits: Mapping[str, Edit]
) -> Dataset:
    splits, digests, fingerprint = {}, {}, hashlib.sha256()
    for split, part in parts.items():
        random, floats = np.random.default_rng(SPLITS.index(split)), part.pictures / np.float32(255)
        tasks = {
            task: [np.uint8(np.round(255 * each.clip(0, 1))) for each in edit(random, floats)]
            for task, edit in edits.items()
            if task != "colourisation" or encoding.channels > 1
        } | ({} if part.masks is None else {"segmentation": [part.pictures, part.masks]})
        inputs, targets = map(np.concatenate, zip(*tasks.values(), strict=True))
        names = tuple(f"{task} ({split})" for task in tasks)
        splits[split] = Split(inputs, names, np.full(len(names), len(floats)), targets=targets, groups=names)
        digests[split] = np.tile(_digests(part.pictures), len(names))
        fingerprint.update(repr(names).encode() + b"".join(x.tobytes() for x in part if x is not None))
    known_by = f"{name}-edits-1" if name == shapes.NAME else fingerprint.hexdigest()[:16]
    return Dataset(
        name,
        "edits",
        known_by,
        splits,
        encoding,
        Edits(),
        digests=digests,
        missing_split_remedy="add pictures",
    )


def _digests(pictures: np.ndarray) -> np.ndarray:
    return np.array([digest_of(each.tobytes()) for each in pictures], np.int64)


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)

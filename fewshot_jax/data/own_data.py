"""Indexes data that is not a benchmark: splits its classes, drops leaking copies and caches the result."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable

import numpy as np
import PIL

from fewshot_jax.data import duplicates, images, storage
from fewshot_jax.data.class_split import assign_splits
from fewshot_jax.data.dataset import Dataset, Preprocessing
from fewshot_jax.data.decoding import Protocol, cached_pixels, discard_stale, lazy_dataset
from fewshot_jax.data.entries import Entry, Source, map_images
from fewshot_jax.data.index import Index, build_index, inspect
from fewshot_jax.errors import UserError

_INDEXER = 4  # Raise it when the same files would give other classes or splits.
_LISTED_CLASSES = 20
_logger = logging.getLogger(__name__)


def index_entries(name: str, edition: str, entries: Iterable[Entry], for_testing: bool = False) -> Index:
    """Decodes every image once, so that a bad one is met before training and not after."""
    pictures = list(map_images(inspect, entries, f"Checking {name}"))
    split_of, notices = assign_splits(
        name, ((picture.label, picture.split) for picture in pictures), for_testing
    )
    found = duplicates.find_duplicates(pictures, split_of)
    notices += duplicates.describe(found.across_splits, "in another split", "left out")
    notices += duplicates.describe(found.within_class, "in the same class", "left out")
    notices += duplicates.describe(found.across_classes, "in another class", "kept; check the labels")
    left_out = {id(copy) for _, copy in found.across_splits + found.within_class}
    kept = [picture for picture in pictures if id(picture) not in left_out]
    if emptied := split_of.keys() - {picture.label for picture in kept}:
        original, copy = next(pair for pair in found.across_splits if pair[1].label == min(emptied))
        raise UserError(
            f"Class {copy.label!r} holds only copies of other classes' images "
            f"({copy.name} = {original.name}); remove it."
        )
    return build_index(kept, split_of, edition, notices)


def report(name: str, index: Index) -> None:
    for notice in index.notices:
        _logger.warning("%s", notice)
    _logger.info("%s: %s.", name, index.summary())
    for split, content in index.splits.items():
        more = len(content.class_names) - _LISTED_CLASSES
        listed = ", ".join(content.class_names[:_LISTED_CLASSES])
        _logger.info("  %s: %s%s", split, listed, f" and {more:,} more" if more > 0 else "")


def source_index(name: str, source: Source) -> Index:
    """Returns the cached index, made anew if a file or the decoder has changed."""
    folder = source.cache_dir
    key = hashlib.sha256(
        f"{source.signature} {PIL.__version__} {_INDEXER} {images.VERSION}".encode()
    ).hexdigest()[:16]
    path = folder / f"index-{key}.npz"
    with contextlib.suppress(UserError):
        return Index.load(path, "delete it")
    with storage.writing(folder):
        with contextlib.suppress(UserError):  # Another process may have written it.
            return Index.load(path, "delete it")
        index = index_entries(name, source.edition, source.entries(), source.for_testing)
        for stale in folder.glob("index-*"):
            stale.unlink()
        discard_stale(folder, index)
        index.save(path)
    return index


def load_source(name: str, source: Source, preprocessing: Preprocessing) -> Dataset:
    index = source_index(name, source)
    report(name, index)
    preprocessing = preprocessing.with_bits(index.bits)
    folder = source.cache_dir

    def pixels(split: str) -> np.ndarray:
        return cached_pixels(folder, index.splits[split], source.entries, preprocessing, Protocol())

    return lazy_dataset(name, index, Protocol(), pixels)

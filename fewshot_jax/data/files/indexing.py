"""Indexes data that is not a benchmark: splits its classes, drops leaking copies and caches the result."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable

from fewshot_jax.data.class_split import assign_splits
from fewshot_jax.data.files import duplicates, storage
from fewshot_jax.data.files.entries import Entry, FileKind, Source, map_decoded
from fewshot_jax.data.files.index import Index, build_index, discard_stale
from fewshot_jax.errors import UserError

_INDEXER = 4  # Raise it when the same files would give other classes or splits.
_LISTED_CLASSES = 20
_logger = logging.getLogger(__name__)


def index_entries(
    name: str, kind: FileKind, edition: str, entries: Iterable[Entry], for_testing: bool = False
) -> Index:
    """Decodes every file once, so that a bad one is met before training and not after."""
    items = list(map_decoded(kind, kind.inspect, entries, f"Checking {name}"))
    split_of, notices = assign_splits(name, ((item.label, item.split) for item in items), for_testing)
    kept, copies = duplicates.without_copies(items, split_of, kind.noun)
    return build_index(kept, split_of, edition, notices + copies)


def report(name: str, kind: FileKind, index: Index) -> None:
    for notice in index.notices:
        _logger.warning("%s", notice)
    _logger.info("%s: %s.", name, index.summary(kind.noun))
    for split, content in index.splits.items():
        more = len(content.class_names) - _LISTED_CLASSES
        listed = ", ".join(content.class_names[:_LISTED_CLASSES])
        _logger.info("  %s: %s%s", split, listed, f" and {more:,} more" if more > 0 else "")


def source_index(name: str, kind: FileKind, source: Source) -> Index:
    """Returns the cached index, made anew if a file or the decoder has changed."""
    folder = source.cache_dir
    key = hashlib.sha256(f"{source.signature} {kind.version} {_INDEXER}".encode()).hexdigest()[:16]
    path = folder / f"index-{key}.npz"
    with contextlib.suppress(UserError):
        return Index.load(path, "delete it")
    with storage.writing(folder):
        with contextlib.suppress(UserError):  # Another process may have written it.
            return Index.load(path, "delete it")
        index = index_entries(name, kind, source.edition, source.entries(), source.for_testing)
        for stale in folder.glob("index-*"):
            stale.unlink()
        discard_stale(folder, index)
        index.save(path)
    return index

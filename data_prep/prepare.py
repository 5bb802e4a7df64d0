"""Checks a source against a benchmark's recipe and stores it."""

import collections
import contextlib
import functools
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from fewshot_jax.data import SPLITS
from fewshot_jax.data.files import duplicates, prepared, storage
from fewshot_jax.data.files.entries import Entry, Item, map_decoded
from fewshot_jax.data.files.index import Index, build_index, discard_stale
from fewshot_jax.data.images import benchmarks
from fewshot_jax.data.images.decoding import cached_pixels
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.errors import UserError

from . import sources
from .download import download
from .recipes import Recipe

_logger = logging.getLogger(__name__)


def prepare(recipe: Recipe, source: Path | None = None, *, overwrite: bool = False) -> Index:
    """Prepares a benchmark from `source`, or from its official download.

    Other data that is already prepared under the same name is replaced only with `overwrite`.
    """
    target = prepared.prepared_dir(recipe.name)
    with storage.writing(target.parent, "TFDS_DATA_DIR"), tempfile.TemporaryFile(dir=target.parent) as file:
        existing = prepared.benchmark_index(recipe.name) if target.exists() and not overwrite else None
        if existing and source is None and len(existing.splits) == len(SPLITS):
            _logger.info("%s is already prepared: %s.", recipe.name, _describe(recipe, existing))
            return existing
        if existing and source is None:
            raise _conflict(recipe, existing)
        paths = [source] if source else download(recipe.downloads, storage.data_dir() / "downloads/fewshot")
        spool = _Spool(file)
        items = _read_items(recipe, spool.copying(sources.find_entries(recipe, paths)))
        by_split = _complete_splits(recipe, items, ", ".join(map(str, paths)))
        index = _index(recipe, [item for split in by_split.values() for item in split])
        if existing and existing.fingerprint != index.fingerprint:
            raise _conflict(recipe, existing)
        if not existing:
            _store(recipe, by_split, spool.read, index, target)
        _fill_cache(recipe.name, by_split, spool.read, index)
    _logger.info("Prepared %s in %s: %s.", recipe.name, target, _describe(recipe, index))
    return index


class _Spool:
    """Holds the source's files on disk, since archives are slow to read twice or out of order."""

    def __init__(self, file: IO[bytes]):
        self._file = file
        self._spans: dict[str, tuple[int, int]] = {}

    def copying(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if entry.name not in self._spans:  # A CSV may list a file that the walk has found too.
                content = bytes(entry.read())
                self._spans[entry.name] = self._file.tell(), len(content)
                self._file.write(content)
                yield entry._replace(read=functools.partial(bytes, content))
        self._file.flush()

    def read(self, item: Item) -> bytes:
        offset, length = self._spans[item.name]
        return os.pread(self._file.fileno(), length, offset)


def _read_items(recipe: Recipe, entries: Iterable[Entry]) -> list[Item]:
    """Counts a file once when the source holds both an archive and its extracted contents."""
    items = map_decoded(recipe.kind, recipe.kind.inspect, entries, f"Checking {recipe.name}")
    return list({(p.label, p.name.rpartition("/")[2], p.digest): p for p in items}.values())


def _complete_splits(recipe: Recipe, items: list[Item], source: str) -> dict[str, list[Item]]:
    sizes = collections.Counter(item.label for item in items)
    complete, gaps = {}, []
    for split, labels in recipe.classes.items():
        if missing := [label for label in labels if not sizes[label]]:
            gaps.append(f"{split} lacks {len(missing)} of {len(labels)} classes, such as {missing[0]}")
            continue
        for label in labels:
            if recipe.class_size not in (None, sizes[label]):
                raise UserError(
                    f"Class {label} has {sizes[label]} {recipe.kind.noun}s in {source}, not the "
                    f"{recipe.class_size} of {recipe.title}; give a source with exactly one whole copy."
                )
        members = set(labels)
        complete[split] = [item for item in items if item.label in members]
    if not complete:
        raise UserError(
            f"{source} holds no whole split of {recipe.name} ({'; '.join(gaps)}); "
            "give --source the folder with all of its archives, class folders or array files."
        )
    if gaps:
        _logger.warning("Preparing only %s of %s: %s.", " and ".join(complete), recipe.name, "; ".join(gaps))
    return complete


def _index(recipe: Recipe, items: list[Item]) -> Index:
    found, outcome = duplicates.find_duplicates(items, recipe.split_of), "kept as the benchmark has them"
    for line in (
        *duplicates.describe(found.across_splits, recipe.kind.noun, "in another split", outcome),
        *duplicates.describe(found.across_classes, recipe.kind.noun, "in another class", outcome),
    ):
        _logger.warning("%s", line)
    edition = recipe.edition(list(collections.Counter(item.label for item in items).values()))
    sides = {item.side for item in items}
    stored = (
        f"{min(sides)} {'px' if recipe.kind is IMAGES else 'samples'}" if len(sides) == 1 else "mixed sizes"
    )
    return build_index(items, recipe.split_of, f"{edition}, {stored}")


def _store(
    recipe: Recipe,
    by_split: dict[str, list[Item]],
    read: Callable[[Item], bytes],
    index: Index,
    target: Path,
) -> None:
    """Builds beside `target` and renames, so that an interruption leaves nothing that looks complete."""
    import tensorflow_datasets as tfds

    from .builder import Fewshot

    staging = target.with_name(".staging")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        builder = Fewshot(recipe, by_split, read, staging)
        # TFDS prints about downloads that don't happen, and about the staging folder.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        for split, items in by_split.items():
            if len(builder.as_data_source(split)) != len(items):
                raise OSError(f"TFDS lost {split} examples")
        built = Path(builder.data_dir)
        index.save(built / prepared.INDEX_FILE)
        if target.exists():
            target.rename(staging / "replaced")
        built.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _fill_cache(
    name: str, by_split: dict[str, list[Item]], read: Callable[[Item], bytes], index: Index
) -> None:
    """Decodes at the default size now, so that the first run starts at once."""
    cache = prepared.cache_dir(name)
    with storage.writing(cache):
        discard_stale(cache, index)
    if name == "omniglot" or name not in benchmarks.BENCHMARKS:  # Omniglot's default size is bundled.
        return
    for split, items in by_split.items():
        entries = [Entry(p.name, p.label, split, functools.partial(read, p), p.digest) for p in items]
        cached_pixels(cache, index.splits[split], entries.__iter__, *benchmarks.BENCHMARKS[name])


def _describe(recipe: Recipe, index: Index) -> str:
    return f"{index.edition}; {index.summary(recipe.kind.noun)}; fingerprint {index.fingerprint}"


def _conflict(recipe: Recipe, existing: Index) -> UserError:
    return UserError(
        f"{recipe.name} is already prepared from other data ({_describe(recipe, existing)}); "
        "add --overwrite to replace it, or set TFDS_DATA_DIR to keep both."
    )

"""Labelled images as every source presents them, and decoding many at once."""

import collections
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from fewshot_jax.data import images, storage
from fewshot_jax.errors import UserError

T = TypeVar("T")
Content = bytes | np.ndarray

_MOST_NAMED = 100
_BATCH_IMAGES = 64
_BATCH_BYTES = 2**20


class Entry(NamedTuple):
    """One labelled image that has not been read yet."""

    name: str  # What a message calls it.
    label: str
    split: str | None
    read: Callable[[], Content]  # Valid until the next entry is drawn.
    digest: int | None = None  # Known for prepared benchmarks.


class Source(NamedTuple):
    """Labelled images on disk."""

    location: str
    edition: str
    signature: str  # Changes whenever the images may have.
    entries: Callable[[], Iterable[Entry]]
    for_testing: bool = False  # Whether all its classes are test classes, unless it holds some out itself.

    @property
    def cache_dir(self) -> Path:
        return storage.cache_dir(self.location + " for testing" * self.for_testing)


def pixel_digest(image: Image.Image) -> int:
    """Returns 63 bits that identify a picture, whatever its file's name, format or metadata."""
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return int.from_bytes(digest.digest()[:8]) >> 1


def map_images(
    function: Callable[[Entry, Image.Image], T],
    entries: Iterable[Entry],
    description: str,
    total: int | None = None,
) -> Iterator[T]:
    """Decodes entries in threads and yields `function` of each, in order and in bounded memory.

    Those that cannot be decoded are named together at the end, so that all can be mended at once.
    """
    errors: dict[str, UserError] = {}

    def work(batch: list[tuple[Entry, Content]]) -> list[T]:
        results = []
        for entry, content in batch:
            try:
                results.append(function(entry, images.decode(content, entry.name)))
            except UserError as error:
                errors[entry.name] = error
        return results

    threads = min(8, os.cpu_count() or 1)
    pending: collections.deque[Future[list[T]]] = collections.deque()
    progress = tqdm(entries, description, total, leave=False, unit=" images", disable=None, delay=1)
    with progress, ThreadPoolExecutor(threads) as pool:
        for batch in _read_batches(progress):
            pending.append(pool.submit(work, batch))
            if len(pending) > threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    if errors:
        first, *others = sorted(errors)
        listed = ", ".join(others[:_MOST_NAMED]) + ", ..." * (len(others) > _MOST_NAMED)
        raise UserError(f"{errors[first]}" + f" {len(others):,} more cannot be read: {listed}" * bool(others))


def _read_batches(entries: Iterable[Entry]) -> Iterator[list[tuple[Entry, Content]]]:
    batch, size = [], 0
    for entry in entries:
        content = entry.read()
        batch.append((entry, content))
        size += content.nbytes if isinstance(content, np.ndarray) else len(content)
        if len(batch) == _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch

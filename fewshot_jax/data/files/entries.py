"""Labelled files as every source presents them, and decoding many at once."""

import collections
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from fewshot_jax.data.files import storage
from fewshot_jax.errors import UserError

Content = bytes | np.ndarray

MAX_FILE_BYTES = 2**30
_MOST_NAMED = 100
_BATCH_ENTRIES = 64
_BATCH_BYTES = 2**20


class Entry(NamedTuple):
    """One labelled input that has not been read yet."""

    name: str  # What a message calls it.
    label: str
    split: str | None
    read: Callable[[], Content]  # Valid until the next entry is drawn.
    digest: int | None = None  # Known for prepared benchmarks.
    recording: str = ""  # What it was cut from, if that is known.


class Item(NamedTuple):
    """What decoding an entry once tells about it."""

    name: str
    label: str
    split: str | None
    digest: int
    side: int  # Its size, such as an image's shorter side.
    bits: int = 0  # Of each of its values, if more than usual.
    recording: str = ""


class FileKind(NamedTuple):
    """All that the readers of folders, archives and tables need to know of a kind of file."""

    noun: str
    has_name: Callable[[str], bool]  # Whether a file's suffix is a usual one.
    has_header: Callable[[Path | IO[bytes]], bool]
    decode: Callable[[Any, str], Any]  # (content, name) -> the decoded input
    inspect: Callable[[Entry, Any], Item]
    version: str  # It changes when the same file could give another input.


class Source(NamedTuple):
    """Labelled files on disk."""

    location: str
    edition: str
    signature: str  # Changes whenever the files may have.
    entries: Callable[[], Iterable[Entry]]
    for_testing: bool = False  # Whether all its classes are test classes, unless it holds some out itself.

    @property
    def cache_dir(self) -> Path:
        return storage.cache_dir(self.location + " for testing" * self.for_testing)


def digest_of(*parts: bytes) -> int:
    """63 bits that identify some content."""
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:8]) >> 1


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            check_file_size(os.fstat(file.fileno()).st_size, os.fspath(path))
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}); restore or remove it.") from error


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB; shrink or remove it.")


def map_decoded[T](
    kind: FileKind,
    function: Callable[[Entry, Any], T],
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
                results.append(function(entry, kind.decode(content, entry.name)))
            except UserError as error:
                errors[entry.name] = error
        return results

    threads = min(8, os.cpu_count() or 1)
    pending: collections.deque[Future[list[T]]] = collections.deque()
    progress = tqdm(entries, description, total, leave=False, unit=f" {kind.noun}s", disable=None, delay=1)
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
        if len(batch) == _BATCH_ENTRIES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch

"""Turns indexed pictures into class-ordered arrays, cached on disk."""

import contextlib
import dataclasses
import io
import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.data import images, storage
from fewshot_jax.data.dataset import Dataset, LazySplits, Preprocessing, Split
from fewshot_jax.data.entries import Entry, map_images, pixel_digest
from fewshot_jax.data.index import Index, SplitIndex
from fewshot_jax.errors import UserError
from fewshot_jax.paths import atomic

ROTATIONS = ("", "/rot90", "/rot180", "/rot270")
MAX_RESIDENT_BYTES = 2**27


@dataclasses.dataclass(frozen=True)
class Protocol:
    """What a benchmark's papers do to its images beyond resizing."""

    zoom: float | None = None
    rotations: bool = False

    @property
    def turns(self) -> int:
        return len(ROTATIONS) if self.rotations else 1

    def classes(self, index: SplitIndex) -> tuple[tuple[str, ...], np.ndarray]:
        """Returns names and sizes: all upright classes, then all of each rotation."""
        names = tuple(name + suffix for suffix in ROTATIONS[: self.turns] for name in index.class_names)
        return names, np.tile(index.class_sizes, self.turns)


def lazy_dataset(name: str, index: Index, protocol: Protocol, pixels: Callable[[str], np.ndarray]) -> Dataset:
    """`pixels(split)` is called when that split is first used."""
    classes = {split: protocol.classes(content) for split, content in index.splits.items()}

    def decode(split: str) -> Split:
        array = pixels(split)
        if isinstance(array, np.memmap) and array.nbytes > MAX_RESIDENT_BYTES:
            return _DiskSplit(array, *classes[split])
        return Split(np.asarray(array), *classes[split])

    splits = LazySplits({split: names for split, (names, _) in classes.items()}, decode)
    digests = {split: np.tile(content.digests, protocol.turns) for split, content in index.splits.items()}
    return Dataset(name, index.edition, index.fingerprint, splits, digests=digests)


def decode_rows(
    index: SplitIndex, entries: Iterable[Entry], preprocessing: Preprocessing, zoom: float | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields every (row, pixels) of a split in the order of `entries`, finding rows by content."""
    ends = np.cumsum(index.class_sizes).tolist()
    spans = dict(zip(index.class_names, itertools.pairwise([0, *ends]), strict=True))
    filled = np.zeros(len(index.digests), bool)

    def convert(entry: Entry, image: Image.Image) -> tuple[str, int, np.ndarray]:
        digest = pixel_digest(image) if entry.digest is None else entry.digest
        return entry.label, digest, images.preprocess(image, preprocessing, zoom)

    wanted = (entry for entry in entries if entry.label in spans)
    for label, digest, pixels in map_images(convert, wanted, "Decoding", len(filled)):
        start, end = spans[label]
        row = start + int(index.digests[start:end].searchsorted(digest))
        while row < end and index.digests[row] == digest:
            filled[row] = True
            yield row, pixels
            row += 1
    if not filled.all():
        label = index.class_names[np.searchsorted(ends, filled.argmin(), side="right")]
        raise UserError(f"Images of class {label!r} changed while in use; run the command again.")


def cached_pixels(
    folder: Path,
    index: SplitIndex,
    entries: Callable[[], Iterable[Entry]],
    preprocessing: Preprocessing,
    protocol: Protocol,
) -> np.ndarray:
    """Maps a split's decoded images, decoding them first if the cache lacks them."""
    size, channels, invert, crop, resample, least_bits = dataclasses.astuple(preprocessing)
    framing = "" if (crop, resample) == (None, Preprocessing.resample) else f"-{resample}-{crop}"
    framing += "" if least_bits == Preprocessing.least_bits else f"-{least_bits}-bits"
    path = folder / f"{index.fingerprint}-{size}x{size}x{channels}{'-inverted' * invert}{framing}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    with storage.writing(folder):
        with contextlib.suppress(OSError, ValueError, EOFError):  # Another process may have written it.
            return np.load(path, mmap_mode="r")
        count, row_bytes = len(index.digests), math.prod(preprocessing.shape)
        shape = (protocol.turns * count, *preprocessing.shape)
        with atomic(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "|u1", "fortran_order": False, "shape": shape}
            )
            start = file.tell()
            for row, pixels in decode_rows(index, entries(), preprocessing, protocol.zoom):
                for turn in range(protocol.turns):
                    file.seek(start + (turn * count + row) * row_bytes)
                    file.write((np.rot90(pixels, turn) if turn else pixels).tobytes())
        return np.load(path, mmap_mode="r")


def discard_stale(folder: Path, index: Index) -> None:
    """Deletes what was decoded from earlier contents of the same location. Hold the folder's lock."""
    current = tuple(split.fingerprint for split in index.splits.values())
    for path in folder.glob("*.npy*"):
        if not path.name.startswith(current):
            path.unlink()


class _DiskSplit(Split):
    """Reads rows from the file: pages read through the map would stay in the process's resident memory."""

    images: np.memmap

    def __init__(self, images: np.memmap, class_names: tuple[str, ...], class_sizes: np.ndarray):
        super().__init__(images, class_names, class_sizes)
        self._file, self._lock = io.FileIO(str(images.filename)), threading.Lock()
        weakref.finalize(self, self._file.close)

    def take(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        count, row_bytes = len(self.images), self.images.strides[0]
        if rows.size and not -count <= rows.min() <= rows.max() < count:
            raise IndexError(f"rows {rows.min()} to {rows.max()} are out of bounds for {count} images")
        taken = np.empty((rows.size, row_bytes), np.uint8)
        offsets = (self.images.offset + rows.ravel() % count * row_bytes).tolist()
        if hasattr(os, "posix_fadvise"):  # On Linux. The disk then fetches all rows at once, not in turn.
            for offset in offsets:
                os.posix_fadvise(self._file.fileno(), offset, row_bytes, os.POSIX_FADV_WILLNEED)
        with self._lock:
            for image, offset in zip(taken, offsets, strict=True):
                self._file.seek(offset)
                if self._file.readinto(image.data) != row_bytes:
                    raise UserError(
                        f"{self.images.filename} was cut short while in use; run the command again."
                    )
        return taken.reshape(*rows.shape, *self.images.shape[1:])

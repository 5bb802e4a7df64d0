"""Turns indexed pictures into class-ordered arrays, cached on disk."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.data.dataset import Dataset, LazySplits, Split
from fewshot_jax.data.files import storage
from fewshot_jax.data.files.disk_split import DiskSplit
from fewshot_jax.data.files.entries import Entry, map_decoded
from fewshot_jax.data.files.index import Index, SplitIndex
from fewshot_jax.data.images import reading as images
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import pixel_digest
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import atomic

ROTATIONS = ("", "/rot90", "/rot180", "/rot270")
MAX_RESIDENT_BYTES = 2**27


@dataclasses.dataclass(frozen=True)
class Protocol:
    """What a benchmark's papers do to its images beyond resizing."""

    zoom: float | None = None
    rotations: bool = False
    families: bool = False  # Whether the first part of a class's name is its family.

    @property
    def turns(self) -> int:
        return len(ROTATIONS) if self.rotations else 1

    def classes(self, index: SplitIndex) -> tuple[tuple[str, ...], np.ndarray]:
        """Returns names and sizes: all upright classes, then all of each rotation."""
        names = tuple(name + suffix for suffix in ROTATIONS[: self.turns] for name in index.class_names)
        return names, np.tile(index.class_sizes, self.turns)


def lazy_dataset(
    name: str,
    index: Index,
    preprocessing: Preprocessing,
    protocol: Protocol,
    pixels: Callable[[str], np.ndarray],
) -> Dataset:
    """`pixels(split)` is called when that split is first used."""
    classes = {split: protocol.classes(content) for split, content in index.splits.items()}

    def decode(split: str) -> Split:
        array, (names, sizes) = pixels(split), classes[split]
        families = tuple(name.split("/")[0] for name in names) if protocol.families else ()
        if isinstance(array, np.memmap) and array.nbytes > MAX_RESIDENT_BYTES:
            return DiskSplit(array, names, sizes, families=families)
        return Split(np.asarray(array), names, sizes, families=families)

    splits = LazySplits({split: names for split, (names, _) in classes.items()}, decode)
    digests = {split: np.tile(content.digests, protocol.turns) for split, content in index.splits.items()}
    return Dataset(name, index.edition, index.fingerprint, splits, preprocessing, digests=digests)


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
    for label, digest, pixels in map_decoded(images.IMAGES, convert, wanted, "Decoding", len(filled)):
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

"""Which pictures a dataset holds, in which class and split: everything but the pixels."""

import collections
import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewshot_jax.data import images, storage
from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.entries import Entry, pixel_digest
from fewshot_jax.errors import UserError
from fewshot_jax.paths import atomic


class Picture(NamedTuple):
    """What decoding an entry once tells about it."""

    name: str
    label: str
    split: str | None
    digest: int
    side: int  # The shorter one.
    bits: int = 0


def inspect(entry: Entry, image: Image.Image) -> Picture:
    return Picture(
        entry.name, entry.label, entry.split, pixel_digest(image), min(image.size), images.bits_of(image)
    )


class SplitIndex(NamedTuple):
    """Classes are sorted by name and their pictures by digest, so file names and order don't matter."""

    class_names: tuple[str, ...]
    class_sizes: np.ndarray
    digests: np.ndarray

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.class_names, self.class_sizes.tolist()]).encode())
        digest.update(self.digests.astype("<i8").tobytes())
        return digest.hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Index:
    splits: dict[str, SplitIndex]
    edition: str
    common_side: int
    notices: tuple[str, ...] = ()  # Repeated each time the data is opened.
    bits: int = 0  # Of its deepest picture.

    @property
    def fingerprint(self) -> str:
        parts = {name: split.fingerprint for name, split in self.splits.items()}
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def summary(self) -> str:
        return "; ".join(
            f"{name} {len(split.class_names):,} classes, {len(split.digests):,} images"
            for name, split in self.splits.items()
        )

    def save(self, path: Path) -> None:
        header = {
            "format": storage.FORMAT,
            "edition": self.edition,
            "common_side": self.common_side,
            "notices": self.notices,
            "bits": self.bits,
            "classes": {
                name: dict(zip(split.class_names, split.class_sizes.tolist(), strict=True))
                for name, split in self.splits.items()
            },
        }
        digests = {name: split.digests for name, split in self.splits.items()}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, header=json.dumps(header).encode(), **digests)

    @classmethod
    def load(cls, path: Path, remedy: str) -> "Index":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            header = json.loads(arrays["header"].item())
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged; {remedy}.") from error
        if header["format"] > storage.FORMAT:
            raise UserError(f"{path} is in a newer format ({header['format']}); upgrade fewshot-jax.")
        splits = {
            name: SplitIndex(tuple(sizes), np.array(list(sizes.values())), arrays[name])
            for name, sizes in header["classes"].items()
        }
        return cls(
            splits, header["edition"], header["common_side"], tuple(header["notices"]), header.get("bits", 0)
        )


def build_index(
    pictures: Iterable[Picture], split_of: Mapping[str, str], edition: str, notices: Iterable[str] = ()
) -> Index:
    digests = collections.defaultdict(list)
    sides: collections.Counter[int] = collections.Counter()
    bits = 0
    for picture in pictures:
        digests[picture.label].append(picture.digest)
        sides[picture.side] += 1
        bits = max(bits, picture.bits)
    splits = {}
    for split in SPLITS:
        if names := tuple(sorted(label for label in digests if split_of[label] == split)):
            classes = [np.sort(np.array(digests[name], np.int64)) for name in names]
            splits[split] = SplitIndex(names, np.array([len(c) for c in classes]), np.concatenate(classes))
    return Index(splits, edition, max(sides, key=lambda side: (sides[side], side)), tuple(notices), bits)

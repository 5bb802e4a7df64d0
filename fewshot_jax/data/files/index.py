"""Which items a dataset holds, in which class and split: everything but the inputs."""

import collections
import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.files import storage
from fewshot_jax.data.files.entries import Item
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import atomic


class SplitIndex(NamedTuple):
    """Classes are sorted by name and their items by digest, so file names and order don't matter."""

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
    bits: int = 0  # Of its deepest item.

    @property
    def fingerprint(self) -> str:
        parts = {name: split.fingerprint for name, split in self.splits.items()}
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def summary(self, noun: str) -> str:
        return "; ".join(
            f"{name} {len(split.class_names):,} classes, {len(split.digests):,} {noun}s"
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
    def load(cls, path: Path, remedy: str) -> Index:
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
    items: Iterable[Item], split_of: Mapping[str, str], edition: str, notices: Iterable[str] = ()
) -> Index:
    digests = collections.defaultdict(list)
    sides: collections.Counter[int] = collections.Counter()
    bits = 0
    for item in items:
        digests[item.label].append(item.digest)
        sides[item.side] += 1
        bits = max(bits, item.bits)
    splits = {}
    for split in SPLITS:
        if names := tuple(sorted(label for label in digests if split_of[label] == split)):
            classes = [np.sort(np.array(digests[name], np.int64)) for name in names]
            splits[split] = SplitIndex(names, np.array([len(c) for c in classes]), np.concatenate(classes))
    return Index(splits, edition, max(sides, key=lambda side: (sides[side], side)), tuple(notices), bits)


def discard_stale(folder: Path, index: Index) -> None:
    """Deletes what was decoded from earlier contents of the same location. Hold the folder's lock."""
    current = tuple(split.fingerprint for split in index.splits.values())
    for path in folder.glob("*.npy*"):
        if not path.name.startswith(current):
            path.unlink()

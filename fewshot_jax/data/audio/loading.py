"""Opens ESC-50, or a folder, archive or table of clips."""

import contextlib
import functools
import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np

from fewshot_jax.data.arrangement import Catalogue
from fewshot_jax.data.audio.log_mel import LogMel
from fewshot_jax.data.audio.reading import CLIPS
from fewshot_jax.data.collection import Collection
from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.files import listing, prepared, records, storage
from fewshot_jax.data.files.entries import Entry, Item, Source, map_decoded
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import atomic, user_path

BENCHMARKS = ("esc50",)
MAX_BYTES = 2**32  # Of a dataset's spectrograms.


def load(name: str, wanted: Format, for_testing: bool) -> Dataset:
    assert isinstance(wanted.encoding, LogMel)
    if is_benchmark := name in BENCHMARKS:
        index, folder = prepared.benchmark_index(name), prepared.prepared_dir(name)
        entries = functools.partial(records.tfds_entries, folder)
        source = Source(str(folder.parent), index.edition, index.fingerprint, entries)
    else:
        source = listing.source(path := user_path(name).absolute(), CLIPS)
        name = path.name
    items, spectrograms = _cached(source, wanted.encoding)
    names, labels, splits, digests, _, _, recordings = zip(*items, strict=True)
    catalogue = Catalogue(labels, None, splits, digests, names)
    collection = Collection(name, source.edition, CLIPS.noun, catalogue, recordings, is_benchmark)
    return collection.dataset(wanted.encoding, spectrograms.__getitem__, for_testing)


def _cached(source: Source, encoding: LogMel) -> tuple[list[Item], list[np.ndarray]]:
    """Every clip's description and spectrogram, decoded anew if a file or the decoder has changed."""
    key = hashlib.sha256(f"{source.signature} {CLIPS.version}".encode()).hexdigest()[:16]
    path = source.cache_dir / f"clips-{key}-{encoding.bands}-{encoding.window}-{encoding.hop}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return _read(path)
    items, spectrograms = _decoded(source, encoding)
    ends = np.cumsum(list(map(len, spectrograms)))
    with storage.writing(path.parent), atomic(path) as partial, partial.open("wb") as file:
        for stale in set(path.parent.glob("clips-*.npz")) - set(path.parent.glob(f"clips-{key}-*")):
            stale.unlink()
        np.savez(file, items=json.dumps(items).encode(), ends=ends, frames=np.concatenate(spectrograms))
    return items, spectrograms


def _read(path: Path) -> tuple[list[Item], list[np.ndarray]]:
    with np.load(path) as file:
        return [Item(*each) for each in json.loads(file["items"].item())], np.split(
            file["frames"], file["ends"][:-1]
        )


def _decoded(source: Source, encoding: LogMel) -> tuple[list[Item], list[np.ndarray]]:
    def both(entry: Entry, samples: np.ndarray) -> tuple[Item, np.ndarray]:
        return CLIPS.inspect(entry, samples), encoding.encode(samples)

    items, spectrograms, size = [], [], 0
    for item, spectrogram in map_decoded(CLIPS, both, source.entries(), "Decoding"):
        items.append(item)
        spectrograms.append(spectrogram)
        if (size := size + spectrogram.nbytes) > MAX_BYTES:
            raise UserError(
                f"The spectrograms of {source.location} pass {MAX_BYTES >> 30} GiB: use a part of it."
            )
    return items, spectrograms

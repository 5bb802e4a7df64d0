"""Opens a benchmark, or a folder, archive, table or TFDS dataset of pictures."""

import difflib
import os
from pathlib import Path

import numpy as np

from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.files import indexing, listing, prepared, records, storage
from fewshot_jax.data.files.entries import Source
from fewshot_jax.data.images import benchmarks
from fewshot_jax.data.images.benchmarks import BENCHMARKS
from fewshot_jax.data.images.decoding import Protocol, cached_pixels, lazy_dataset
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

NameOrPath = str | os.PathLike[str]

DEFAULT_PREPROCESSING = Preprocessing(84)
NATIVE_SIZES = range(16, 225)


def load(name: str, wanted: Format, for_testing: bool) -> Dataset:
    assert isinstance(wanted.encoding, Preprocessing)
    if name in BENCHMARKS:
        return benchmarks.load_benchmark(name, wanted.encoding)
    name, source = _find_source(name, for_testing)
    index = indexing.source_index(name, IMAGES, source)
    indexing.report(name, IMAGES, index)
    deep_enough = wanted.encoding.with_bits(index.bits)

    def pixels(split: str) -> np.ndarray:
        return cached_pixels(source.cache_dir, index.splits[split], source.entries, deep_enough, Protocol())

    return lazy_dataset(name, index, wanted.encoding, Protocol(), pixels)


def default_preprocessing(name_or_path: NameOrPath) -> Preprocessing:
    """A benchmark's usual preprocessing, or 84x84 RGB."""
    if name_or_path in BENCHMARKS:
        return BENCHMARKS[str(name_or_path)].preprocessing
    return DEFAULT_PREPROCESSING


def native_size(name_or_path: NameOrPath) -> int:
    """Returns the size that needs no resizing: the most common shorter side, kept within 16 to 224.

    For Omniglot it is the bundled 28, and for CUB the side of its central crop.
    """
    name = os.fspath(name_or_path)
    if name_or_path == "omniglot":
        return BENCHMARKS[name].preprocessing.size
    if name_or_path in BENCHMARKS:
        side = round(prepared.benchmark_index(name).common_side / (BENCHMARKS[name].protocol.zoom or 1))
    else:
        found = _find_source(name_or_path, for_testing=True)
        side = indexing.source_index(found[0], IMAGES, found[1]).common_side
    return min(max(side, NATIVE_SIZES[0]), NATIVE_SIZES[-1])


def _find_source(name_or_path: NameOrPath, for_testing: bool) -> tuple[str, Source]:
    name, source = _named_source(name_or_path)
    return name, source._replace(for_testing=for_testing)


def _named_source(name_or_path: NameOrPath) -> tuple[str, Source]:
    name = os.fspath(name_or_path)
    path = Path(os.path.abspath(user_path(name)))  # noqa: PTH100 (keeps links' names)
    if name and path.exists():
        return path.name, listing.source(path, IMAGES)
    if source := records.find_tfds(name):
        return name, source
    close = difflib.get_close_matches(name.lower(), BENCHMARKS, n=1)
    raise UserError(
        f"{name!r} is not a benchmark ({', '.join(BENCHMARKS)}), an existing path, or a TFDS dataset "
        f"prepared in {storage.data_dir()}; {f'did you mean {close[0]}?' if close else 'check the name.'}"
    )

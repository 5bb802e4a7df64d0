"""Opens a dataset by its name or path."""

import difflib
import os
from pathlib import Path

from fewshot_jax.data import benchmarks, folders, own_data, records, storage, tables, trees
from fewshot_jax.data.benchmarks import BENCHMARKS
from fewshot_jax.data.dataset import Dataset, Preprocessing
from fewshot_jax.data.entries import Source
from fewshot_jax.errors import UserError
from fewshot_jax.paths import user_path

NameOrPath = str | os.PathLike[str]

DEFAULT_PREPROCESSING = Preprocessing(84)
NATIVE_SIZES = range(16, 225)


def load_dataset(
    name_or_path: NameOrPath, preprocessing: Preprocessing | None = None, *, for_testing: bool = False
) -> Dataset:
    """Opens a benchmark, a prepared TFDS dataset, or a folder, archive or CSV of labelled images.

    A benchmark's name wins over a folder of that name; write `./cub` for the folder. With `for_testing`, all
    classes are test classes, unless the data holds out some itself.
    """
    preprocessing = preprocessing or default_preprocessing(name_or_path)
    if name_or_path in BENCHMARKS:
        return benchmarks.load_benchmark(str(name_or_path), preprocessing)
    return own_data.load_source(*_find_source(name_or_path, for_testing), preprocessing)


def default_preprocessing(name_or_path: NameOrPath) -> Preprocessing:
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
        side = round(benchmarks.benchmark_index(name).common_side / (BENCHMARKS[name].protocol.zoom or 1))
    else:
        side = own_data.source_index(*_find_source(name_or_path, for_testing=True)).common_side
    return min(max(side, NATIVE_SIZES[0]), NATIVE_SIZES[-1])


def _find_source(name_or_path: NameOrPath, for_testing: bool) -> tuple[str, Source]:
    name, source = _named_source(name_or_path)
    return name, source._replace(for_testing=for_testing)


def _named_source(name_or_path: NameOrPath) -> tuple[str, Source]:
    name = os.fspath(name_or_path)
    path = Path(os.path.abspath(user_path(name)))  # noqa: PTH100 (keeps links' names)
    if name and path.is_dir():
        return path.name, folders.folder_source(path)
    if path.is_file():
        if trees.is_archive_name(name):
            return path.name, folders.archive_source(path)
        if path.suffix.lower() in tables.SUFFIXES:
            return path.name, tables.table_source([path])
        raise UserError(f"{name} is not a folder, a zip or tar archive, or a CSV file; give one of those.")
    if source := records.find_tfds(name):
        return name, source
    close = difflib.get_close_matches(name.lower(), BENCHMARKS, n=1)
    raise UserError(
        f"{name!r} is not a benchmark ({', '.join(BENCHMARKS)}), an existing path, or a TFDS dataset "
        f"prepared in {storage.data_dir()}; {f'did you mean {close[0]}?' if close else 'check the name.'}"
    )

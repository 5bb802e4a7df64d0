"""Reads prepared TFDS datasets without TensorFlow."""

import functools
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from fewshot_jax.data.class_split import split_named
from fewshot_jax.data.files import storage, trees
from fewshot_jax.data.files.entries import MAX_FILE_BYTES, Entry, Source
from fewshot_jax.errors import UserError

BENCHMARK_BUILDER = "fewshot"


def find_tfds(name: str) -> Source | None:
    """Returns the prepared dataset `name[/config][:version]`, if there is one."""
    if not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.*]+)?", name):
        return None
    if not (storage.data_dir() / re.split("[/:]", name)[0]).is_dir():
        return None
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        builder = read_only_builder.builder_from_files(name, data_dir=storage.data_dir())
    except registered.DatasetNotFoundError, ValueError:
        return None
    folder = Path(builder.data_dir)
    files = sorted(map(str, folder.iterdir()))
    return Source(
        str(folder), f"TFDS {builder.info.full_name}", trees.signature(files), lambda: tfds_entries(folder)
    )


def tfds_entries(folder: Path, splits: Iterable[str] | None = None) -> Iterator[Entry]:
    """Yields the labelled examples of the dataset prepared in `folder`."""
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    features = builder.info.features
    has_digests = builder.name == BENCHMARK_BUILDER
    is_audio = has_digests and "audio" in features
    content = "audio" if is_audio else _feature_key(builder.info, tfds.features.Image, "image")
    label = _feature_key(builder.info, tfds.features.ClassLabel, "label")
    names = features[label].names
    decoders = {
        key: tfds.decode.SkipDecoding()
        for key, feature in features.items()
        if isinstance(feature, tfds.features.Image)
    }
    for split in splits or builder.info.splits:
        for number, record in enumerate(_records(builder, split)):
            example = features.deserialize_example_np(record, decoders=decoders)
            if example[label] >= 0:  # TFDS gives unlabelled examples the label -1.
                yield Entry(
                    f"example {number} of {builder.info.full_name} {split}",
                    names[example[label]],
                    split_named(split) or "train",
                    functools.partial(bytes, example[content]),
                    int(example["digest"]) if has_digests else None,
                    example["recording"].decode() if is_audio else "",
                )


def _feature_key(info: Any, kind: type, usual: str) -> str:
    features = info.features.items() if hasattr(info.features, "items") else ()
    keys = [key for key, feature in features if isinstance(feature, kind)]
    for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
        if key in keys:
            return key
    raise UserError(
        f"{info.full_name} has no single {kind.__name__} feature; choose an image classification dataset."
    )


def _records(builder: Any, split: str) -> Iterator[bytes]:
    import tensorflow_datasets as tfds

    count = 0
    try:
        if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            records = _tfrecords(builder.info.splits[split].filepaths)
        else:
            records = builder.as_data_source(
                split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
            )
        for record in records:
            count += 1
            yield record
        if count != builder.info.splits[split].num_examples:
            raise ValueError("examples are missing")
    except (OSError, ValueError, RuntimeError, IndexError, struct.error) as error:
        raise UserError(
            f"The {split} files in {builder.data_dir} are damaged; prepare them again."
        ) from error


def _tfrecords(paths: Iterable[Path]) -> Iterator[bytes]:
    """Most TFDS datasets are in this format, which TFDS itself reads only through TensorFlow."""
    for path in paths:
        with path.open("rb") as file:
            while header := file.read(12):
                (length,) = struct.unpack("<Q4x", header)
                record, checksum = struct.unpack(f"<{length}sI", file.read(min(length, MAX_FILE_BYTES) + 4))
                if checksum != _masked_crc(record):
                    raise ValueError("a record has changed")
                yield record


def _masked_crc(record: bytes) -> int:
    crc = google_crc32c.value(record)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32

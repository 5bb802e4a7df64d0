"""Datasets from arrays in memory."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.data import columns
from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.files import indexing
from fewshot_jax.data.files.entries import Entry
from fewshot_jax.data.images import depth
from fewshot_jax.data.images.decoding import Protocol, decode_rows, lazy_dataset
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.errors import UserError

_MOST_CHANNELS = 4


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    preprocessing: Preprocessing | None = None,
    name: str = "arrays",
    for_testing: bool = False,
) -> Dataset:
    """Makes a dataset of labelled images. Nothing is written to disk.

    Args:
        images: [examples, height, width] or [examples, height, width, 1, 3 or 4]; integers from 0 to 255,
            uint16, or floats from 0 to 1.
        labels: One class per image, numbers or strings.
        splits: "train", "val" or "test" for each image. By default the classes are split by their names.
        preprocessing: By default the images keep their shorter side, and grey ones keep one channel.
        name: What messages and results call the data.
        for_testing: Make all classes test classes, unless `splits` holds some out.
    """
    pixels = _as_images(images)
    classes, given = columns.names(labels, "labels", len(pixels)), columns.split_names(splits, len(pixels))
    chosen = preprocessing or Preprocessing(min(pixels.shape[1:3]), channels=1 if pixels.ndim == 3 else 3)

    try:
        depth.require_plain_range(pixels)
    except ValueError as error:
        raise UserError(f"images is {pixels.dtype} and {error}; rescale the images.") from error
    to_uint8 = depth.Depth.of(pixels).to_uint8

    def entries() -> Iterator[Entry]:
        for row, (label, split) in enumerate(zip(classes, given, strict=True)):
            yield Entry(f"images[{row}]", label, split, functools.partial(read, row))

    def read(row: int) -> np.ndarray:
        return pixels[row] if pixels.dtype == np.uint8 else to_uint8(pixels[row])

    index = indexing.index_entries(name, IMAGES, "arrays", entries(), for_testing)
    indexing.report(name, IMAGES, index)
    # Copied now, as the caller may go on to change the array.
    decoded = {}
    for split, content in index.splits.items():
        decoded[split] = np.empty((len(content.digests), *chosen.shape), np.uint8)
        for row, image in decode_rows(content, entries(), chosen):
            decoded[split][row] = image
    dataset = lazy_dataset(name, index, chosen, Protocol(), decoded.__getitem__)
    return dataclasses.replace(dataset, reopen=functools.partial(_reopen, dataset, splits is None))


def _reopen(dataset: Dataset, was_split_here: bool, wanted: Format, for_testing: bool) -> Dataset:
    """From the stored pixels, which are all that it has kept."""
    stored, parts = dataset.encoding, dataset.splits
    assert isinstance(stored, Preprocessing) and isinstance(wanted.encoding, Preprocessing)
    if wanted.encoding == stored and not (for_testing and was_split_here):
        return dataset
    pixels = np.concatenate([~part.inputs if stored.invert else part.inputs for part in parts.values()])
    labels = np.concatenate([np.repeat(part.class_names, part.class_sizes) for part in parts.values()])
    splits = None if was_split_here else np.repeat(list(parts), [len(part.inputs) for part in parts.values()])
    return from_arrays(
        pixels,
        labels,
        splits=splits,
        preprocessing=wanted.encoding,
        name=dataset.name,
        for_testing=for_testing,
    )


def _as_images(images: ArrayLike) -> np.ndarray:
    try:
        pixels = np.asarray(images)
    except ValueError as error:
        raise UserError("The images differ in shape; resize them to one, or load them from files.") from error
    channels_last = pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[-1] in (1, 3, 4))
    if not channels_last or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UserError(
            f"images is {pixels.dtype} of shape {pixels.shape}; give numbers shaped "
            "[examples, height, width] or [examples, height, width, channels], with 1, 3 or 4 channels."
        )
    if pixels.ndim == 3 and pixels.shape[2] <= _MOST_CHANNELS < pixels.shape[1]:
        raise UserError(
            f"images has shape {pixels.shape}, which is one image or some signals; "
            "give many images, or use from_features."
        )
    return pixels[..., 0] if pixels.shape[3:] == (1,) else pixels

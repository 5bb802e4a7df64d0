"""Datasets from arrays in memory."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.data import depth, own_data
from fewshot_jax.data.class_split import split_named
from fewshot_jax.data.dataset import Dataset, Preprocessing
from fewshot_jax.data.decoding import Protocol, decode_rows, lazy_dataset
from fewshot_jax.data.entries import Entry
from fewshot_jax.errors import UserError

_MOST_CHANNELS = 4


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    preprocessing: Preprocessing | None = None,
    name: str = "arrays",
) -> Dataset:
    """Makes a dataset of labelled images. Nothing is written to disk.

    Args:
        images: [examples, height, width] or [examples, height, width, 1, 3 or 4]; integers from 0 to 255,
            uint16, or floats from 0 to 1.
        labels: One class per image, numbers or strings.
        splits: "train", "val" or "test" for each image. By default the classes are split by their names.
        preprocessing: By default the images keep their shorter side, and grey ones keep one channel.
        name: What messages and results call the data.
    """
    pixels = _as_images(images)
    classes = _one_per_image(labels, "labels", len(pixels))
    given = ["train"] * len(pixels) if splits is None else _one_per_image(splits, "splits", len(pixels))
    if unknown := [word for word in given if not split_named(word)]:
        raise UserError(f"splits holds {unknown[0]!r}; use train, val or test.")
    chosen = preprocessing or Preprocessing(min(pixels.shape[1:3]), channels=1 if pixels.ndim == 3 else 3)

    try:
        depth.require_plain_range(pixels)
    except ValueError as error:
        raise UserError(f"images is {pixels.dtype} and {error}; rescale the images.") from error
    to_uint8 = depth.Depth.of(pixels).to_uint8

    def entries() -> Iterator[Entry]:
        for row, (label, split) in enumerate(zip(classes, given, strict=True)):
            yield Entry(f"images[{row}]", label, split_named(split), functools.partial(read, row))

    def read(row: int) -> np.ndarray:
        return pixels[row] if pixels.dtype == np.uint8 else to_uint8(pixels[row])

    index = own_data.index_entries(name, "arrays", entries())
    own_data.report(name, index)
    # Copied now, as the caller may go on to change the array.
    decoded = {}
    for split, content in index.splits.items():
        decoded[split] = np.empty((len(content.digests), *chosen.shape), np.uint8)
        for row, image in decode_rows(content, entries(), chosen):
            decoded[split][row] = image
    return lazy_dataset(name, index, Protocol(), decoded.__getitem__)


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
            f"images has shape {pixels.shape}, which is one image or some signals; give many images."
        )
    return pixels[..., 0] if pixels.shape[3:] == (1,) else pixels


def one_per_example(values: ArrayLike, what: str, count: int) -> np.ndarray:
    """A list, a series or a table of one column as an array [count], with no value missing."""
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)):
        raise UserError(f"{what} has shape {array.shape}; give one for each of the {count} images.")
    for row, item in enumerate(np.asarray(values, object).flat):  # Among strings, NumPy would spell NaN out.
        if item is None or item != item:
            raise UserError(f"{what}[{row}] is {item}; fill it in or leave the image out.")
    return array.ravel()


def _one_per_image(values: ArrayLike, what: str, count: int) -> list[str]:
    items = one_per_example(values, what, count).tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]

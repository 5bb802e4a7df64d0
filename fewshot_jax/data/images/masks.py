"""Folders that have `images/`, and in `masks/` a picture of the same name for each."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.data.images import reading
from fewshot_jax.errors import UserError

IMAGES, MASKS = "images", "masks"


def are_in(folder: Path) -> bool:
    return (folder / IMAGES).is_dir() and (folder / MASKS).is_dir()


def foregrounds(folder: Path, pictures: Sequence[str]) -> Iterator[np.ndarray]:
    """For each picture's path, uint8 [h, w]: 255 where its mask is not black."""

    def key(path: str, part: str) -> str:
        return os.path.splitext(os.path.relpath(path, folder / part))[0]  # noqa: PTH122 (keeps links' names)

    paths = {key(path, MASKS): path for path in listing.unlabelled(folder / MASKS, reading.IMAGES).items}
    for picture in pictures:
        if (path := paths.get(key(picture, IMAGES))) is None:
            raise UserError(
                f"{picture} has no mask of its name in {folder / MASKS}: add one, or move it out."
            )
        image, mask = (reading.decode(read_bytes(each), each) for each in (picture, path))
        if abs(mask.width * image.height / (mask.height * image.width) - 1) > 0.02:
            raise UserError(f"{path} has another shape than {picture}: save both at one size.")
        values = np.atleast_3d(mask).max(axis=-1)
        # JPEG leaves faint values beside an edge.
        yield np.uint8(255) * (values > (values.max() / 2 if path.lower().endswith((".jpg", ".jpeg")) else 0))

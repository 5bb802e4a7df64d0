"""Folders that have `images/`, and in `masks/` a picture of the same name for each."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.data.images import reading
from fewshot_jax.errors import UserError

IMAGES, MASKS = "images", "masks"
_ASPECT_TOLERANCE = 0.02


def are_in(folder: Path) -> bool:
    return (folder / IMAGES).is_dir() and (folder / MASKS).is_dir()


def foregrounds(folder: Path, pictures: Sequence[str]) -> Iterator[np.ndarray]:
    """For each picture's path, uint8 [h, w]: 255 where its mask marks it."""

    def key(path: str, part: str) -> str:
        return os.path.splitext(os.path.relpath(path, folder / part))[0]  # noqa: PTH122 (keeps links' names)

    paths = {key(path, MASKS): path for path in listing.unlabelled(folder / MASKS, reading.IMAGES).items}
    for picture in pictures:
        if (path := paths.get(key(picture, IMAGES))) is None:
            raise UserError(
                f"{picture} has no mask of its name in {folder / MASKS}: add one, or move it out."
            )
        image, marks = reading.decode(read_bytes(picture), picture), _marks(path)
        if abs(marks.shape[1] * image.height / (marks.shape[0] * image.width) - 1) > _ASPECT_TOLERANCE:
            raise UserError(f"{path} has another shape than {picture}: save both at one size.")
        yield np.uint8(255) * marks


def _marks(path: str) -> np.ndarray:
    """bool [h, w]: what is opaque, if anything is transparent, and else what is not 0."""
    try:
        with Image.open(io.BytesIO(read_bytes(path))) as file:
            mask, is_lossy = ImageOps.exif_transpose(file), file.format == "JPEG"
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be decoded; replace it.") from error
    if mask.has_transparency_data:
        if not (is_opaque := np.asarray(mask.convert("RGBA"))[..., 3] > 0).all():
            return is_opaque
        mask = mask.convert("RGB")
    values = np.atleast_3d(np.asarray(mask)).max(axis=-1)
    return values > (values.max() / 2 if is_lossy else 0)  # JPEG leaves faint values beside an edge.

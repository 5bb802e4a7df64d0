"""Pictures as users hold them: paths, files or their bytes, PIL images or arrays."""

import hashlib
import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from fewshot_jax.data import depth, images
from fewshot_jax.data.entries import Content
from fewshot_jax.errors import UserError
from fewshot_jax.paths import user_path

Picture = str | os.PathLike[str] | bytes | io.IOBase | Image.Image | np.ndarray


def as_list(pictures: Any) -> list[Picture]:
    if isinstance(pictures, str | os.PathLike | bytes | io.IOBase | Image.Image):
        raise UserError("Give a list of images, even if there is only one.")
    if hasattr(pictures, "__array__") and (pictures := np.asarray(pictures)).dtype.kind in "biuf":
        # [height, width, 3] could be grey images three pixels wide, but it is one colour image.
        is_one_image = pictures.ndim == 3 and pictures.shape[-1] in (1, 3, 4)
        if pictures.size and (pictures.ndim not in (3, 4) or is_one_image):
            raise UserError(
                f"The images have shape {pictures.shape}: give [images, height, width] or "
                "[images, height, width, channels], even if there is only one."
            )
    if isinstance(pictures, np.ndarray) and pictures.shape[1:] == (1,):  # A table of one column.
        return list(pictures[:, 0])
    return list(pictures)


def name_of(picture: Picture, index: int) -> str:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else f"images[{index}]"


def read(picture: Picture, name: str) -> Content | Image.Image:
    """A file's bytes, pixels, or a PIL image that is decoded already."""
    if isinstance(picture, str | os.PathLike):
        return images.read_bytes(user_path(picture))
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, io.IOBase):
        if isinstance(picture, io.TextIOBase) or picture.closed or not picture.seekable():
            raise UserError(f"{name} is not an open binary file: give its path or its bytes.")
        picture.seek(0)
        return picture.read()
    if isinstance(picture, Image.Image):
        return images.decode(picture, name)
    pixels = np.asarray(picture)
    channels_last = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in (1, 3, 4))
    if not channels_last or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UserError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}: give a path, a PIL image, or numbers shaped "
            "[height, width] or [height, width, channels], with 1, 3 or 4 channels."
        )
    try:
        depth.require_plain_range(pixels)
    except ValueError as error:
        raise UserError(f"{name} is {pixels.dtype} and {error}: rescale the images.") from error
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return pixels if pixels.dtype == np.uint16 else depth.Depth.of(pixels).to_uint8(pixels)


def survey(pictures: list[Picture]) -> Iterator[tuple[str, int]]:
    """Each picture's identity and its depth in bits."""
    for index, picture in enumerate(pictures):
        content = read(picture, name := name_of(picture, index))
        yield _identity(content), images.bits_in(content, name)


def identities(pictures: list[Picture]) -> Iterator[str]:
    """What each picture's content is known by. It is empty for one that cannot be read."""
    for index, picture in enumerate(pictures):
        try:
            yield _identity(read(picture, name_of(picture, index)))
        except UserError:
            yield ""


def _identity(content: Content | Image.Image) -> str:
    return digest(content)[:8].hex()


def decoded(content: Content | Image.Image, name: str) -> Image.Image:
    return content if isinstance(content, Image.Image) else images.decode(content, name)


def digest(content: Content | Image.Image) -> bytes:
    if isinstance(content, bytes):
        return hashlib.sha256(content).digest()
    form = (
        (content.shape, content.dtype)
        if isinstance(content, np.ndarray)
        else (content.size, images.bits_of(content))
    )
    return hashlib.sha256(repr(form).encode() + content.tobytes()).digest()

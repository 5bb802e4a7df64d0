"""Pictures as users hold them: paths, files or their bytes, PIL images or arrays."""

import base64
import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewshot_jax.data.encoding import Items, Preview, Reader
from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import Content, read_bytes
from fewshot_jax.data.images import depth
from fewshot_jax.data.images import reading as images
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

_THUMBNAIL_SIDE = 128

Picture = str | os.PathLike[str] | bytes | io.IOBase | Image.Image | np.ndarray


class Pictures(Reader[Preprocessing]):
    version, most_previews = images.VERSION, 3000

    def items(self, pictures: Any) -> list[Picture]:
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

    def read(self, picture: Picture, name: str) -> Content | Image.Image:
        """A file's bytes, pixels, or a PIL image that is decoded already."""
        if isinstance(picture, str | os.PathLike):
            return read_bytes(user_path(picture))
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
                f"{name} is {pixels.dtype} of shape {pixels.shape}: give a path, a PIL image, or "
                "numbers shaped [height, width] or [height, width, channels], with 1, 3 or 4 channels."
            )
        try:
            depth.require_plain_range(pixels)
        except ValueError as error:
            raise UserError(f"{name} is {pixels.dtype} and {error}: rescale the images.") from error
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        return pixels if pixels.dtype == np.uint16 else depth.Depth.of(pixels).to_uint8(pixels)

    def digest(self, content: Content | Image.Image) -> bytes:
        if isinstance(content, bytes):
            return hashlib.sha256(content).digest()
        form = (
            (content.shape, content.dtype)
            if isinstance(content, np.ndarray)
            else (content.size, images.bits_of(content))
        )
        return hashlib.sha256(repr(form).encode() + content.tobytes()).digest()

    def encode(self, content: Content | Image.Image, name: str) -> np.ndarray:
        image = content if isinstance(content, Image.Image) else images.decode(content, name)
        return images.preprocess(image, self.encoding)

    def for_examples(self, items: Sequence[Any], names: Sequence[str]) -> Preprocessing:
        bits = (images.bits_in(self.read(item, name), name) for item, name in zip(items, names, strict=True))
        return self.encoding.with_bits(max(bits))

    def labelled(self, path: Path, several: bool = False) -> Items:
        return listing.labelled(path, images.IMAGES, several)

    def unlabelled(self, path: Path) -> Items:
        return listing.unlabelled(path, images.IMAGES)

    def preview(self, item: str) -> Preview:
        image = images.decode(read_bytes(item), item)
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return Preview("image", f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}")

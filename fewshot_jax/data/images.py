"""The one image reader: a picture gives the same pixels however it was saved."""

import contextlib
import functools
import io
import os
import struct
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from fewshot_jax.data.dataset import Preprocessing
from fewshot_jax.errors import UserError

MAX_FILE_BYTES = 2**30
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2"),
    *(".heic", ".heif", ".jxl"),  # Pillow can't read these; an error is better than losing them quietly.
)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error)
_DRAFT_SIDE = 512  # Large JPEGs decode several times faster at a reduced scale of at least this side.
_LONGEST_STRIP = 16  # In shorter sides. Enlarging more of a thin picture, only to crop it, could fill memory.


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_image_header(file: Path | IO[bytes]) -> bool:
    try:
        with Image.open(file, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except _DECODING_ERRORS:
        return False


def read_image(path: str | os.PathLike[str], preprocessing: Preprocessing) -> np.ndarray:
    """Returns an image file as a network's input, uint8 [size, size, channels]."""
    return preprocess(decode(read_bytes(path), os.fspath(path)), preprocessing)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            check_file_size(os.fstat(file.fileno()).st_size, os.fspath(path))
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}); restore or remove it.") from error


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB; shrink or remove it.")


def decode(content: bytes | np.ndarray | Image.Image, name: str) -> Image.Image:
    """Returns a file's bytes, uint8 pixels or an open image as an upright sRGB picture on white."""
    if isinstance(content, np.ndarray):
        return _to_rgb(Image.fromarray(content))
    try:
        if isinstance(content, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(content))
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        image.draft(None, (_DRAFT_SIDE, _DRAFT_SIDE))
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UserError(f"{name} has more than {limit:,} pixels; shrink or remove it.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} is not a readable image; save it as JPEG or PNG, or remove it.") from error
    except _DECODING_ERRORS as error:
        raise UserError(f"{name} cannot be decoded ({error}); replace or remove it.") from error


def preprocess(image: Image.Image, preprocessing: Preprocessing, zoom: float | None = None) -> np.ndarray:
    """Resizes the picture to a square: the preprocessing's crop, else the central 1/`zoom`, else all."""
    if preprocessing.channels == 1:
        image = image.convert("L")
    size, resample = preprocessing.size, Image.Resampling[preprocessing.resample.upper()]
    if preprocessing.crop:
        image = _resize_shorter_side(image, int(size / preprocessing.crop + 1e-9), resample)
        image = image.crop(_central_box(image, size, size))
    elif zoom:
        side = max(1, round(min(image.size) / zoom))
        image = image.resize((size, size), resample, _central_box(image, side, side))
    else:
        image = image.resize((size, size), resample)
    pixels = np.asarray(image).reshape(preprocessing.shape)
    return ~pixels if preprocessing.invert else pixels


def _resize_shorter_side(image: Image.Image, side: int, resample: Image.Resampling) -> Image.Image:
    """Resizing first and cropping after gives exactly the pixels that `transformers` gives."""
    shorter = min(image.size)
    width, height = (min(length, _LONGEST_STRIP * shorter) for length in image.size)
    new_size = side * width // shorter, side * height // shorter
    return image.resize(new_size, resample, _central_box(image, width, height))


def _central_box(image: Image.Image, width: int, height: int) -> tuple[int, int, int, int]:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return left, top, left + width, top + height


def to_uint8(pixels: np.ndarray, white: float) -> np.ndarray:
    """Rescales values from [0, white] to [0, 255]."""
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {white:g}")
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        image = Image.fromarray(to_uint8(np.asarray(image), 1 if image.mode == "F" else 65535))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode == "CMYK":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    # Viewers ignore a profile that is broken or is for another colour space.
    with contextlib.suppress(ImageCms.PyCMSError):
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    return None

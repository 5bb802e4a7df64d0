"""The one image reader: a picture gives the same pixels however it was saved."""

import contextlib
import functools
import io
import os
import struct
import threading
from pathlib import Path
from typing import IO

import numpy as np
import pi_heif
import PIL
from PIL import Image, ImageCms, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from fewshot_jax.data.files.entries import Entry, FileKind, Item, digest_of, read_bytes
from fewshot_jax.data.images.depth import Depth
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.errors import UserError

VERSION = f"{PIL.__version__} 2"  # Raise the number when the same file would give other pixels.
MAX_JPEG_PIXELS = 400_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
    ".jxl",  # Pillow can't read it; an error is better than losing it quietly.
)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error)
_PIXEL_LIMIT = threading.Lock()  # Pillow has one limit for all threads.
_BITS = "fewshot_jax.bits"  # A key of a decoded picture's `info`.
_DISPLAY_GAMMA, _SAME_GAMMA = 2.2, 0.05
_DRAFT_SIDE = 512  # Large JPEGs decode several times faster at a reduced scale of at least this side.
_LONGEST_STRIP = 16  # In shorter sides. Enlarging more of a thin picture, only to crop it, could fill memory.


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_image_header(file: Path | IO[bytes]) -> bool:
    try:
        with file.open("rb") if isinstance(file, Path) else file as opened, _open(opened):
            return True
    except Image.DecompressionBombError:
        return True
    except _DECODING_ERRORS:
        return False


def read_image(path: str | os.PathLike[str], preprocessing: Preprocessing) -> np.ndarray:
    """Returns an image file as a network's input, uint8 [size, size, channels]."""
    return preprocess(decode(read_bytes(path), os.fspath(path)), preprocessing)


def decode(content: bytes | np.ndarray | Image.Image, name: str) -> Image.Image:
    """Returns a file's bytes, pixels or an open image as an upright sRGB picture on white."""
    try:
        if isinstance(content, np.ndarray):
            return _from_array(content)
        if isinstance(content, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(content), _white_is_zero(content))
        image = _open(io.BytesIO(content))
        if image.format == "PNG" and image.tile[0].args == "RGB;16B" and "transparency" in image.info:
            image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
        image.draft(None, (_DRAFT_SIDE, _DRAFT_SIDE))
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image, _white_is_zero(image))
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UserError(f"{name} has more than {limit:,} pixels; shrink or remove it.") from error
    except UnidentifiedImageError as error:
        assert isinstance(content, bytes)
        raise UserError(f"{name} {_why_unreadable(content)}, or remove it.") from error
    except _DECODING_ERRORS as error:
        raise UserError(f"{name} cannot be decoded ({error}); replace or remove it.") from error


def preprocess(image: Image.Image, preprocessing: Preprocessing, zoom: float | None = None) -> np.ndarray:
    """Resizes the picture to a square: the preprocessing's crop, else the central 1/`zoom`, else all."""
    if 0 < bits_of(image) < preprocessing.least_bits:
        share = Depth.unsigned(bits_of(image)).white / Depth.unsigned(preprocessing.least_bits).white
        image = image.point(lambda value: round(value * share))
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


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    _register_heic()
    with _PIXEL_LIMIT:
        try:
            return Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            file.seek(0)
            # A JPEG is decoded at a reduced scale, so it may be larger. Pillow refuses at twice its limit.
            usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2
            try:
                with contextlib.suppress(UnidentifiedImageError):
                    return Image.open(file, formats=["JPEG"])
            finally:
                Image.MAX_IMAGE_PIXELS = usual
            raise


@functools.cache
def _register_heic() -> None:
    pi_heif.register_heif_opener()


def _why_unreadable(content: bytes) -> str:
    """Pillow reads a TIFF's tags even when it has no mode for its bands."""
    with contextlib.suppress(*_DECODING_ERRORS):
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8])
        (file := io.BytesIO(content)).seek(tags.next)
        tags.load(file)
        if (bands := tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)) > 1:
            return f"has {bands} bands in a form that cannot be read; save one or three of them"
    return "is not a readable image; save it as JPEG or PNG"


def _white_is_zero(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype == np.uint8:
        return _to_rgb(Image.fromarray(pixels))
    image = _to_rgb(Image.fromarray((depth := Depth.of(pixels)).to_uint8(pixels)))
    image.info[_BITS] = depth.bits
    return image


def bits_in(content: bytes | np.ndarray | Image.Image, name: str) -> int:
    """`bits_of` the picture, without decoding a file whose header shows that it has 8."""
    with contextlib.suppress(Image.DecompressionBombError, *_DECODING_ERRORS):  # `decode` says what is wrong.
        if isinstance(content, bytes) and not _is_deep(_open(io.BytesIO(content))):
            return 0
    return bits_of(
        content if isinstance(content, Image.Image) and _BITS in content.info else decode(content, name)
    )


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def bits_of(decoded: Image.Image) -> int:
    """The bits that a deep picture's values needed. It is 0 for an 8-bit file."""
    return decoded.info.get(_BITS, 0)


def _to_rgb(image: Image.Image, white_is_zero: bool = False) -> Image.Image:
    profile, bits = image.info.get("icc_profile"), bits_of(image)
    gamma, alpha = None if profile or "srgb" in image.info else image.info.get("gamma"), None
    if _is_deep(image):  # Pillow's own conversion clips these at 255, inverts none and hides none.
        values, hidden = np.asarray(image), image.info.get("transparency")
        if hidden is not None:
            alpha, values = Image.fromarray(values != hidden), np.where(values == hidden, 0, values)
        image = _from_array(values)
        image, bits = (ImageOps.invert(image), 0) if white_is_zero else (image, bits_of(image))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode == "CMYK":
        image = image.convert("RGB")
    if gamma and abs(gamma * _DISPLAY_GAMMA - 1) > _SAME_GAMMA:
        image = image.point(lambda value: round(255 * (value / 255) ** (1 / (gamma * _DISPLAY_GAMMA))))
    image = _on_white(image, alpha) if alpha else image
    image = (
        image.copy() if isinstance(image, ImageFile.ImageFile) else image
    )  # A file's reader needs its info.
    image.info = {_BITS: bits}
    return image


def _on_white(image: Image.Image, alpha: Image.Image) -> Image.Image:
    image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    if alpha.getextrema()[0] == 0 and image.getextrema() == ((255, 255),) * 3:
        raise ValueError("it is blank, as all of it is white or transparent")
    return image


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    # Viewers ignore a profile that is broken or is for another colour space.
    with contextlib.suppress(ImageCms.PyCMSError):
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def pixel_digest(image: Image.Image) -> int:
    """Returns 63 bits that identify a picture, whatever its file's name, format or metadata."""
    return digest_of(repr(image.size).encode(), image.tobytes())


def _inspect(entry: Entry, image: Image.Image) -> Item:
    return Item(entry.name, entry.label, entry.split, pixel_digest(image), min(image.size), bits_of(image))


IMAGES = FileKind("image", is_image_name, has_image_header, decode, _inspect, VERSION)

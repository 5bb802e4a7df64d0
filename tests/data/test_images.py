import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from fewshot_jax.data import Preprocessing, read_image
from fewshot_jax.data.images import reading as images
from fewshot_jax.workdir.formats import read_format
from tests.data.samples import encode, pixels, refused

COLOUR = pixels("picture", 0)
GREY = COLOUR[..., 0]
GREY_RGB = np.dstack([GREY] * 3)
OPAQUE = np.full_like(GREY, 255)


def decoded(content):
    return np.asarray(images.decode(content, "x"))


@pytest.mark.parametrize(
    ("image", "format", "options", "want"),
    [
        *((COLOUR, format, {}, COLOUR) for format in ("PNG", "TIFF", "BMP", "PPM")),
        (COLOUR, "WEBP", {"lossless": True}, COLOUR),
        (np.dstack([COLOUR, OPAQUE]), "PNG", {}, COLOUR),
        (Image.fromarray(COLOUR).convert("CMYK"), "TIFF", {}, COLOUR),
        (COLOUR, "PNG", {"icc_profile": b"broken"}, COLOUR),
        (GREY, "PNG", {}, GREY_RGB),
        (GREY, "GIF", {}, GREY_RGB),
        (np.dstack([GREY, OPAQUE]), "PNG", {}, GREY_RGB),
        (Image.fromarray(GREY).convert("P"), "PNG", {}, GREY_RGB),
        *((GREY.astype(np.uint16) * 257, format, {}, GREY_RGB) for format in ("PNG", "TIFF", "PPM")),
        *(
            (GREY.astype(np.uint16) << bits, format, {}, GREY_RGB)
            for bits in (0, 2, 4, 6)
            for format in ("PNG", "TIFF")
        ),
        *((GREY.astype(np.int32) << bits, "TIFF", {}, GREY_RGB) for bits in (0, 4, 16)),
        ((GREY.astype(np.int32) - 128) * 16, "TIFF", {}, GREY_RGB),
        (~(GREY.astype(np.uint16) * 257), "TIFF", {"tiffinfo": {262: 0}}, GREY_RGB),  # WhiteIsZero
        (GREY.astype(np.float32) / 255, "TIFF", {}, GREY_RGB),
        (GREY.astype(np.float32), "TIFF", {}, GREY_RGB),
    ],
)
def test_lossless_forms_give_the_same_pixels(image, format, options, want):
    np.testing.assert_array_equal(decoded(encode(image, format, **options)), want)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format, orientation):
    upright = COLOUR[:2, :3].repeat(16, 0).repeat(16, 1)
    across = upright.swapaxes(0, 1)
    flips = (np.s_[:], np.s_[:, ::-1], np.s_[::-1, ::-1], np.s_[::-1])
    stored = [*(upright[flip] for flip in flips), across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(format, {})
    got = decoded(encode(stored[orientation - 1], format, exif=exif, **options))
    np.testing.assert_allclose(got.astype(int), upright, atol=2 if format == "JPEG" else 0)


def test_a_model_that_was_fitted_on_all_16_bits_still_reads_them_so(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(ten_bits := GREY.astype(np.uint16) * 4))
    stored = read_format({"preprocessing": {"size": 16, "channels": 1}}).encoding
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", stored)[..., 0], np.rint(ten_bits / 257))


def test_floats_may_overshoot_a_little_but_standardised_ones_are_refused():
    floats = GREY.astype(np.float32) / 255
    floats[GREY == 0], floats[GREY == 255] = -0.01, 1.01
    np.testing.assert_array_equal(decoded(encode(floats, "TIFF")), GREY_RGB)
    for bad in (2 * floats - 1, floats * np.nan):
        with refused("x cannot be decoded .*neither from 0 to 1"):
            decoded(encode(bad, "TIFF"))


def test_heic():
    picture = decoded(Path(__file__).with_name("two-bands.heic").read_bytes())
    assert picture.shape == (32, 48, 3)
    np.testing.assert_allclose(picture[[4, 28], 20], [(200, 30, 90), (20, 120, 220)], atol=3)


def test_only_a_jpeg_may_pass_pillows_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decoded(encode(COLOUR, "JPEG")).shape == COLOUR.shape
    monkeypatch.setattr(images, "MAX_JPEG_PIXELS", 255)
    for format in ("JPEG", "PNG"):
        with refused("x has more than"):
            decoded(encode(COLOUR, format))


def test_a_multispectral_tiff_is_refused_by_its_bands():
    three_bands = struct.pack("<HHIH", 277, 3, 1, 3)
    with refused("x has 5 bands"):
        decoded(encode(COLOUR, "TIFF").replace(three_bands, struct.pack("<HHIH", 277, 3, 1, 5)))


def test_cmyk_jpeg_is_not_inverted():
    image = Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK")
    np.testing.assert_allclose(decoded(encode(image, "JPEG", quality=100))[0, 0], (200, 30, 90), atol=2)


def test_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for stored, profile in ((COLOUR, srgb), (COLOUR[..., ::-1], swapped)):
        np.testing.assert_allclose(decoded(encode(stored, icc_profile=profile)).astype(int), COLOUR, atol=1)


def test_colours_hidden_by_transparency_become_white():
    alpha = np.where(GREY > 127, 255, 0).astype(np.uint8)
    want = np.where(alpha[..., None], COLOUR, 255)
    np.testing.assert_array_equal(decoded(encode(np.dstack([COLOUR, alpha]))), want)
    palette = Image.new("P", (2, 2))
    palette.putpalette([0, 0, 0, 9, 9, 9])
    palette.putpixel((0, 0), 1)
    assert decoded(encode(palette, transparency=0))[..., 0].tolist() == [[9, 255], [255, 255]]


def test_preprocessing(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(GREY))
    got = read_image(tmp_path / "a.png", Preprocessing(16, channels=1, invert=True))
    np.testing.assert_array_equal(got[..., 0], 255 - GREY)
    assert read_image(tmp_path / "a.png", Preprocessing(5)).shape == (5, 5, 3)


def test_zoom_takes_the_centre():
    wide = pixels("wide", 0, 20)[:12]
    got = images.preprocess(Image.fromarray(wide), Preprocessing(8), zoom=1.5)
    np.testing.assert_array_equal(got, wide[2:10, 6:14])


def test_oversized_image_is_refused_from_its_header():
    content = bytearray(encode(COLOUR))
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with refused("x has more than .* pixels"):
        decoded(bytes(content))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "GIF", "BMP", "AVIF"])
def test_truncated_files_are_named(format):
    content = encode(COLOUR, format)
    for length in np.random.default_rng(0).integers(0, len(content) * 0.9, 25):
        with refused("^x "):
            decoded(content[:length])


@pytest.mark.parametrize("arguments", [(0,), (5000,), (28, 2)])
def test_impossible_preprocessing(arguments):
    with refused("choose"):
        Preprocessing(*arguments)


def png(values, colour_type, **chunks):
    """A PNG of these big-endian samples, written without Pillow."""
    height, width = values.shape[:2]
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, colour_type)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    parts = [
        (name.encode(), data) for name, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items()
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in parts
    )


def test_a_linear_png_looks_as_its_usual_copy_does():
    bright = COLOUR // 2 + 128
    linear = np.uint8(np.rint(255 * (bright / 255) ** 2.2))
    np.testing.assert_allclose(
        decoded(png(linear, 2, gAMA=struct.pack(">I", 100_000))), np.int32(bright), atol=1
    )
    for usual in ({"gAMA": struct.pack(">I", 45_455)}, {"gAMA": struct.pack(">I", 100_000), "sRGB": b"\0"}):
        np.testing.assert_array_equal(decoded(png(COLOUR, 2, **usual)), COLOUR)


@pytest.mark.parametrize(("image", "colour_type"), [(GREY, 0), (COLOUR, 2)])
def test_the_transparent_value_of_a_16_bit_png_is_white(image, colour_type):
    values = (image.astype(np.uint16) * 257).astype(">u2")
    found = decoded(png(values, colour_type, tRNS=values[0, :1].tobytes()))
    shown = np.atleast_3d(image)
    hidden = (shown == shown[0, 0]).all(axis=-1, keepdims=True)
    np.testing.assert_array_equal(found, np.broadcast_to(np.where(hidden, 255, shown), found.shape))


def test_white_on_transparent_is_named_as_blank():
    with refused("x cannot be decoded .it is blank"):
        decoded(encode(np.dstack([OPAQUE, 255 * np.uint8(GREY > 127)])))
    assert decoded(encode(np.dstack([OPAQUE, OPAQUE]))).min() == 255

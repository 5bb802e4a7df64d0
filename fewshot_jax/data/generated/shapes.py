"""Pictures of coloured shapes, with their masks, in classes such as `red star`."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.images.arrays import from_arrays
from fewshot_jax.data.images.preprocessing import Preprocessing

NAME, FORMAT = "coloured_shapes", Format(Preprocessing(32))
_SIDE, _PER_CLASS = 96, 40
_COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink")
_CROSS = np.array([1 - 0.33j, 1 + 0.33j, 0.33 + 0.33j])


def _polygon(corners: int, *radii: float) -> np.ndarray:
    return np.resize(radii or 1, corners) * np.exp(2j * np.pi * np.arange(corners) / corners)


# Corners, as complex numbers.
_OUTLINES = {
    "circle": _polygon(40),
    "triangle": _polygon(3),
    "square": _polygon(4),
    "hexagon": _polygon(6),
    "star": _polygon(10, 1, 0.45),
    "diamond": _polygon(4, 1, 0.5),
    "cross": np.outer(_polygon(4), _CROSS).ravel(),
    "arrow": np.array([1, 0.2 + 0.7j, 0.2 + 0.25j, -1 + 0.25j, -1 - 0.25j, 0.2 - 0.25j, 0.2 - 0.7j]),
}


class Drawn(NamedTuple):
    pictures: np.ndarray  # uint8 [n, side, side, 3]
    masks: np.ndarray  # uint8 [n, side, side], 255 on the shape
    labels: list[str]


@functools.cache
def drawn() -> Drawn:
    """The same every time. Each shape lies on a dull, uneven ground."""
    random, pictures, masks, labels = np.random.default_rng(0), [], [], []
    for colour, (shape, outline), _ in itertools.product(_COLOURS, _OUTLINES.items(), range(_PER_CLASS)):
        radius, turn = random.uniform(0.25, 0.45), np.exp(2j * np.pi * random.random())
        corners = _SIDE * (complex(*random.uniform(radius, 1 - radius, 2)) + radius * turn * outline)
        mask = Image.new("L", (_SIDE, _SIDE))
        ImageDraw.Draw(mask).polygon([(each.real, each.imag) for each in corners], 255)
        shades = random.uniform(30, 200) + random.uniform(-25, 25, (3, 3, 1)) + random.uniform(0, 20, 3)
        picture = Image.fromarray(shades.astype(np.uint8)).resize(mask.size, Image.Resampling.BICUBIC)
        picture.paste(colour, mask=mask)
        pictures.append(np.asarray(picture))
        masks.append(np.asarray(mask))
        labels.append(f"{colour} {shape}")
    return Drawn(np.stack(pictures), np.stack(masks), labels)


def generate(wanted: Format = FORMAT, for_testing: bool = False) -> Dataset:
    assert isinstance(wanted.encoding, Preprocessing)
    dataset = from_arrays(drawn().pictures, drawn().labels, preprocessing=wanted.encoding, name=NAME)
    # Pixels differ between versions of Pillow, so the data is known by its recipe.
    return dataclasses.replace(dataset, edition="generated", fingerprint=f"{NAME}-1")

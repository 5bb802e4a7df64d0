"""Tasks that are made of pictures alone. Each turns floats [n, h, w, channels] into inputs and outputs."""

from collections.abc import Callable

import numpy as np

Edit = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, np.ndarray]]

_DAMAGED_SHARE = 0.1  # Of the inputs to a change of style, for each kind of damage.


def grey(random: np.random.Generator, pictures: np.ndarray) -> np.ndarray:
    weights = [0.299, 0.587, 0.114] if pictures.shape[-1] > 1 else [1]
    return np.broadcast_to((pictures @ np.float32(weights))[..., None], pictures.shape)


def _holed(random: np.random.Generator, pictures: np.ndarray) -> np.ndarray:
    """A black square of a third of the side."""
    count, side = pictures.shape[:2]
    offsets = np.arange(side) - random.integers(side - side // 3 + 1, size=(2, count, 1))
    rows, columns = (offsets >= 0) & (offsets < side // 3)
    return pictures * ~(rows[:, :, None] & columns[:, None])[..., None]


def _noisy(random: np.random.Generator, pictures: np.ndarray) -> np.ndarray:
    return (pictures + 0.15 * random.standard_normal(pictures.shape, np.float32)).clip(0, 1)


def _edges(pictures: np.ndarray) -> np.ndarray:
    steps = np.square(np.gradient(pictures, axis=(1, 2))).sum(axis=0).mean(axis=-1, keepdims=True)
    return np.broadcast_to(4 * np.sqrt(steps), pictures.shape)


def _blurred(pictures: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter  # Only here, as it is slow to import.

    return gaussian_filter(pictures, pictures.shape[1] / 20, axes=(1, 2))


def _sepia(pictures: np.ndarray) -> np.ndarray:
    return pictures.mean(axis=-1, keepdims=True) * np.float32([1.25, 1, 0.65])[-pictures.shape[-1] :]


def _repair(damage: Callable[[np.random.Generator, np.ndarray], np.ndarray]) -> Edit:
    return lambda random, pictures: (damage(random, pictures), pictures)


def _style(change: Callable[[np.ndarray], np.ndarray]) -> Edit:
    """Some inputs are damaged, and stay so. Otherwise damage would give a repair away without its prompt."""

    def edit(random: np.random.Generator, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs, kinds = pictures.copy(), random.random(len(pictures)) // _DAMAGED_SHARE
        for kind, damage in enumerate((grey, _holed, _noisy)):
            inputs[kinds == kind] = damage(random, pictures[kinds == kind])
        return inputs, change(inputs)

    return edit


EDITS: dict[str, Edit] = {
    "colourisation": _repair(grey),
    "inpainting": _repair(_holed),
    "denoising": _repair(_noisy),
    "edges": _style(_edges),
    "blur": _style(_blurred),
    "negative": _style(lambda pictures: 1 - pictures),
    "sepia": _style(_sepia),
}

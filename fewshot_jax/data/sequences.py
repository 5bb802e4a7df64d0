"""Inputs of any length, such as texts and clips. Their first axis is time, and zeros are padding."""

from collections.abc import Sequence

import numpy as np

SHORTEST = 12


def bucket(length: int) -> int:
    """The length that an input is padded to: 12, 16, 24, 32, 48 and so on. Each is one compilation."""
    step = 1 << max(0, length.bit_length() - 2)
    return max(SHORTEST, -(-length // step) * step)


def stacked(arrays: Sequence[np.ndarray], length: int | None = None) -> np.ndarray:
    """[n, length, ...], with zeros after each array's end. By default the length is the longest's."""
    whole = np.zeros((len(arrays), length or max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for place, array in zip(whole, arrays, strict=True):
        place[: len(array)] = array
    return whole


def ragged(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """object [n], which holds the arrays as they are."""
    return np.fromiter(arrays, object, len(arrays))

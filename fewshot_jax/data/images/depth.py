"""Pixels of more than 8 bits. Scanners and cameras often use only 10, 12 or 14 of a file's 16."""

import math
from typing import NamedTuple, Self

import numpy as np

_OVERSHOOT = 0.05  # Resampling takes floats a little past 0 and 1.
_FEWEST_LEVELS = 32


class Depth(NamedTuple):
    """The values of black and white, and the number of bits if these are unsigned integers."""

    black: float
    white: float
    bits: int = 0

    @classmethod
    def unsigned(cls, bits: int) -> Self:
        # 16-bit files repeat an 8-bit value in both bytes. Others shift it.
        return cls(0, 65535 if bits == 16 else 255 * 2 ** (bits - 8), bits)

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """The fewest bits, from 8 in steps of 2, that hold the pixels, with a sign if any is negative.

        Floats from 0 to 1, and booleans, keep that range.
        """
        low, high = float(pixels.min()), float(pixels.max())
        if pixels.dtype.kind in "bf" and -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            return cls(0, 1)
        if pixels.dtype.kind == "f" and not _FEWEST_LEVELS <= max(high, -low) < math.inf:
            raise ValueError(f"its values run from {low:g} to {high:g}, and neither from 0 to 1 nor to 255")
        needed = int(high).bit_length() if low >= 0 else 1 + int(max(high, -low - 1)).bit_length()
        bits = max(8, needed + needed % 2)
        if low >= 0:
            return cls.unsigned(bits)
        return cls(-(2 ** (bits - 1)), 127 * 2 ** (bits - 8))

    def to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        levels = (pixels.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        return np.rint(levels).clip(0, 255).astype(np.uint8)


def require_plain_range(pixels: np.ndarray) -> None:
    """An array's values, unlike a file's, are often standardised already, so only some ranges are read."""
    most = 65535 if pixels.dtype == np.uint16 else 255 if pixels.dtype.kind in "iu" else 1
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= most:
        raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {most}")

"""Pixels of more than 8 bits. Scanners and cameras often use only 10, 12 or 14 of a file's 16."""

import numpy as np


def value_range(pixels: np.ndarray) -> tuple[float, float]:
    """The values of black and white: those of the fewest bits, from 8 in steps of 2, that hold the pixels.

    Floats from 0 to 1, and booleans, keep that range. Negative values make the range a signed one.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("some of its values are not finite")
    if pixels.dtype.kind in "bf" and 0 <= low <= high <= 1:
        return 0, 1
    needed = int(high).bit_length() if low >= 0 else 1 + int(max(high, -low - 1)).bit_length()
    bits = max(8, needed + needed % 2)
    black = 0 if low >= 0 else -(2 ** (bits - 1))
    # 16-bit files repeat an 8-bit value in both bytes. Others shift it.
    return black, 65535 if (black, bits) == (0, 16) else black + 255 * 2 ** (bits - 8)


def to_uint8(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    return (
        np.rint((pixels.astype(np.float32) - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    )


def require_plain_range(pixels: np.ndarray) -> None:
    """An array's values, unlike a file's, are often standardised already, so only some ranges are read."""
    most = 65535 if pixels.dtype == np.uint16 else 255 if pixels.dtype.kind in "iu" else 1
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= most:
        raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {most}")

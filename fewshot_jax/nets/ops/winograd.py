"""3x3 convolution by Winograd's F(4x4, 3x3): a quarter of the direct method's multiplications.

Every step is a linear JAX operation, so the derivatives of any order, forward or reverse, are
Winograd convolutions too.
"""

import functools
import operator
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np

TILE = 4
_SPAN = TILE + 2

# Polynomial multiplication by evaluation at 0, 1, -1, 2, -2 and infinity (Lavin & Gray, 2016).
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def transform_kernel(kernel: jax.Array) -> jax.Array:
    """[3, 3, in, out] -> [36, in, out]"""
    both_axes = np.kron(_KERNEL, _KERNEL).astype(kernel.dtype)
    return jnp.tensordot(both_axes, kernel.reshape(9, *kernel.shape[2:]), axes=1)


def convolve(images: jax.Array, transformed_kernel: jax.Array, extent: tuple[int, int]) -> jax.Array:
    """[n, h, w, in] -> [n, rows, columns, out], zero-padded: the first `extent`, rounded up to tiles."""
    count, height, width, _ = images.shape
    rows, columns = (side + -side % TILE for side in extent)
    padded = jnp.pad(images, ((0, 0), (1, rows + 1 - height), (1, columns + 1 - width), (0, 0)))
    tiles = _mix(_INPUT, _tile_entries(padded, axis=1), axis=0)
    tiles = _mix(_INPUT, _tile_entries(tiles, axis=3), axis=1)  # [6, 6, n, rows, columns, in]

    products = einops.rearrange(tiles, "i j n r c d -> (i j) (n r c) d") @ transformed_kernel
    products = products.reshape(*tiles.shape[:-1], -1)

    outputs = _mix(_OUTPUT, jnp.unstack(products), axis=3)
    outputs = _mix(_OUTPUT, jnp.unstack(outputs), axis=4)  # [n, rows, 4, columns, 4, out]
    return outputs.reshape(count, rows, columns, -1)


def _tile_entries(array: jax.Array, axis: int) -> list[jax.Array]:
    """The first entry of every tile along `axis`, then the second, and so on. Tiles overlap by two."""
    last_tile = array.shape[axis] - _SPAN
    return [jax.lax.slice_in_dim(array, k, k + last_tile + 1, TILE, axis) for k in range(_SPAN)]


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Stacks `matrix @ parts` along `axis`. Spelled out, it fuses into one pass and skips the zeros."""

    def combine(row: list[int]) -> jax.Array:
        terms = [part if c == 1 else c * part for c, part in zip(row, parts, strict=True) if c]
        return functools.reduce(operator.add, terms)

    return jnp.stack([combine(row) for row in matrix.tolist()], axis)

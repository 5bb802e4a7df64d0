"""Convolution, max-pooling and batch statistics for a GPU, in few passes over the full-size maps.

It computes what `conv_pool` does, and differentiates to any order, forward or in reverse.
"""

import functools
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from fewshot_jax.nets.norm import Moments
from fewshot_jax.nets.ops.conv_pool import Deferred
from fewshot_jax.nets.ops.convolution import windows

_IMAGE_CHANNELS = 4  # Up to here, patches are far smaller than the maps that they give.
# Up to here, convolutions are matrix products. Under `vmap`, the kernel's gradient in an inner step would
# otherwise be a grouped convolution with a window as large as the maps, at which cuDNN is slow.
_FEW_IMAGES = 25


@functools.partial(jax.jit, static_argnames=("measure", "dtype"))
def conv_pool(
    inputs: Deferred, kernel: jax.Array, mask: jax.Array | None, measure: bool, dtype: DTypeLike | None
) -> tuple[jax.Array, Moments | None]:
    """Convolves [n, h, w, in] with [3, 3, in, out] and max-pools to [n, h // 2, w // 2, out].

    With `measure`, also returns the moments before pooling, over the examples that `mask` keeps.
    `dtype` is the precision of the convolution's operands and result.
    """
    images = inputs.resolve()
    count, height, width, channels = images.shape
    if mask is not None:
        images = jnp.where(mask[:, None, None, None], images, 0)  # A zero image adds nothing to a sum.
    by_patches = channels <= _IMAGE_CHANNELS and height % 2 == width % 2 == 0
    route = _by_patches if by_patches else _by_maps
    pooled, moments = route(images, kernel, count if mask is None else mask.sum(), dtype or kernel.dtype)
    return pooled.astype(kernel.dtype), moments if measure else None


def _by_maps(
    images: jax.Array, kernel: jax.Array, count: jax.Array | int, dtype: DTypeLike
) -> tuple[jax.Array, Moments]:
    _, height, width, _ = images.shape
    images, weights = images.astype(dtype), kernel.astype(dtype)
    if len(images) <= _FEW_IMAGES:
        maps = jnp.concatenate(windows(images, 3, 1), axis=-1) @ weights.reshape(-1, kernel.shape[-1])
    else:
        layout = ("NHWC", "HWIO", "NHWC")
        maps = jax.lax.conv_general_dilated(images, weights, (1, 1), "SAME", dimension_numbers=layout)
    exact, positions = maps.astype(kernel.dtype), count * height * width
    mean, square = (each.sum((0, 1, 2)) / positions for each in (exact, jnp.square(exact)))
    whole = maps[:, : height - height % 2, : width - width % 2]
    pooled = _max(einops.rearrange(whole, "n (h i) (w j) c -> n h i w j c", i=2, j=2), (2, 4))[0]
    return pooled, Moments(mean, jnp.maximum(square - jnp.square(mean), 0))


def _by_patches(
    images: jax.Array, kernel: jax.Array, count: jax.Array | int, dtype: DTypeLike
) -> tuple[jax.Array, Moments]:
    """One matrix product turns each 4x4 patch into the four positions of a pooling window.

    The moments come from the patches too, so nothing needs the full-size maps once they are pooled.
    """
    _, height, width, _ = images.shape
    rows, columns, corners = height // 2, width // 2, list(np.ndindex(2, 2))
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    cells = einops.rearrange(padded, "n (h i) (w j) c -> n h w (i j c)", i=2, j=2)
    patches = jnp.concatenate([cells[:, a : a + rows, b : b + columns] for a, b in corners], axis=-1)
    patches = einops.rearrange(patches, "n h w d -> n (h w) d")
    shifted = [jnp.pad(kernel, ((a, 1 - a), (b, 1 - b), (0, 0), (0, 0))) for a, b in corners]
    weights = einops.rearrange(shifted, "corner (a i) (b j) c out -> (a b i j c) (corner out)", i=2, j=2)

    # A product for each image gives the weights' gradient enough separate sums to fill the GPU.
    maps = patches.astype(dtype) @ jnp.broadcast_to(weights.astype(dtype), (len(images), *weights.shape))
    pooled = _max(maps.reshape(len(images), rows, columns, 4, -1), (3,))[0]

    with jax.default_matmul_precision("highest"):  # The variance is a small difference of large terms.
        mean = patches.sum((0, 1)) / (count * rows * columns)
        covariance = (patches.mT @ patches).sum(0) / (count * rows * columns) - jnp.outer(mean, mean)
        means, variances = (mean @ weights).reshape(4, -1), weights * (covariance @ weights)
    variance = variances.sum(0).reshape(4, -1).mean(0) + means.var(0)
    return pooled, Moments(means.mean(0), jnp.maximum(variance, 0))


def _places(shape: tuple[int, ...], axes: tuple[int, ...]) -> jax.Array:
    """Numbers the entries along `axes`."""
    places = jnp.zeros(shape, jnp.int8)
    for axis in axes:
        places = places * shape[axis] + jax.lax.broadcasted_iota(jnp.int8, shape, axis)
    return places


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max(values: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """The maximum over `axes` and its place, from one pass. The first of equals wins, as in PyTorch."""

    def larger(a: tuple[jax.Array, jax.Array], b: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        a_wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jnp.maximum(a[0], b[0]), jnp.where(a_wins, a[1], b[1])

    start = (np.array(-np.inf, values.dtype), np.int8(np.iinfo(np.int8).max))
    return jax.lax.reduce((values, _places(values.shape, axes)), start, larger, axes)


@_max.defjvp
def _max_jvp(
    axes: tuple[int, ...], primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, Any]]:
    largest, place = _max(*primals, axes)
    won = jnp.expand_dims(place, axes) == _places(primals[0].shape, axes)
    return (largest, place), (jnp.where(won, tangents[0], 0).sum(axes), np.zeros(place.shape, jax.float0))

"""Convolution, max-pooling and batch statistics in one pass over cache-sized groups of images.

XLA's own gradients of convolution and pooling are several times slower on a CPU than the matrix
products and selections used here. There are no custom derivative rules, so every order and mode works.
"""

import functools

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from fewshot_jax.nets import winograd
from fewshot_jax.nets.norm import Moments

_GROUP_POSITIONS = 2500
# Below these, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_CHANNELS = 16
_WINOGRAD_POSITIONS = 400


@functools.partial(jax.jit, static_argnames=("measure", "dtype"))
def conv_pool(
    images: jax.Array, kernel: jax.Array, mask: jax.Array | None, measure: bool, dtype: DTypeLike | None
) -> tuple[jax.Array, Moments | None]:
    """Convolves [n, h, w, in] with [3, 3, in, out] and max-pools to [n, h // 2, w // 2, out].

    With `measure`, also returns the moments before pooling, over the examples that `mask` keeps.
    `dtype` is the precision of the products' operands; sums keep the kernel's.
    """
    count, height, width, channels = images.shape
    if measure and mask is not None:
        images = jnp.where(mask[:, None, None, None], images, 0)  # A zero image adds nothing to a sum.
    # Winograd's transforms magnify rounding about tenfold, which 16 bits cannot afford.
    use_winograd = (
        dtype is None and channels >= _WINOGRAD_CHANNELS and count * height * width >= _WINOGRAD_POSITIONS
    )
    # A first layer's patches are narrower than its output, and their moments don't depend on weights.
    measure_patches = not use_winograd and 9 * channels <= kernel.shape[-1]
    weights = winograd.transform_kernel(kernel) if use_winograd else kernel.reshape(9 * channels, -1)

    def process(group: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        if use_winograd:
            maps = winograd.convolve(group, weights)
        else:
            patches = _patches(group)
            operands = (patches, weights) if dtype is None else (patches.astype(dtype), weights.astype(dtype))
            maps = jnp.dot(*operands, preferred_element_type=kernel.dtype).reshape(*group.shape[:3], -1)
        pooled = _max_pool(maps)[:, : height // 2, : width // 2]
        if not measure:
            return pooled, ()
        if measure_patches:
            return pooled, (patches.sum(0), patches.T @ patches)
        inside = np.outer(np.arange(maps.shape[1]) < height, np.arange(maps.shape[2]) < width)
        maps = checkpoint_name(maps * inside[..., None].astype(maps.dtype), "maps")
        return pooled, (maps.sum((0, 1, 2)), (maps * maps).sum((0, 1, 2)))

    groups = _group(images)
    if len(groups) == 1:
        pooled, sums = process(groups[0])
    else:
        # Patches and tiles are quicker to make again than to fetch from main memory.
        policy = jax.checkpoint_policies.save_only_these_names("maps", "winner")
        pooled, sums = jax.lax.map(jax.checkpoint(process, policy=policy, prevent_cse=False), groups)
        pooled = einops.rearrange(pooled, "groups n h w c -> (groups n) h w c")[:count]
        sums = tuple(total.sum(0) for total in sums)
    if not measure:
        return pooled, None

    positions = height * width * (count if mask is None else mask.sum())
    mean, square = (total / positions for total in sums)
    if measure_patches:
        covariance = square - jnp.outer(mean, mean)
        mean, variance = mean @ weights, jnp.sum(weights * (covariance @ weights), axis=0)
    else:
        variance = square - jnp.square(mean)
    return pooled, Moments(mean, jnp.maximum(variance, 0))


def _group(images: jax.Array) -> jax.Array:
    """[n, ...] -> [groups, size, ...], filled up with as few zero images as can be."""
    count, height, width, _ = images.shape
    largest = min(count, max(1, _GROUP_POSITIONS // (height * width)))
    size = min(range(largest, largest // 2, -1), key=lambda size: -count % size)
    filled = jnp.pad(images, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    return filled.reshape(-1, size, *images.shape[1:])


def _patches(images: jax.Array) -> jax.Array:
    """[n, h, w, c] -> [n * h * w, 9 * c]"""
    _, height, width, channels = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    return jnp.concatenate(shifts, axis=-1).reshape(-1, 9 * channels)


def _max_pool(maps: jax.Array) -> jax.Array:
    count, height, width, channels = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return _window_max(even.reshape(count, height // 2, 2, width // 2, 2, channels))


def _corners(windows: jax.Array) -> list[jax.Array]:
    return [windows[:, :, i : i + 1, :, j : j + 1] for i in range(2) for j in range(2)]


@jax.custom_jvp
def _window_max(windows: jax.Array) -> jax.Array:
    """[n, h, 2, w, 2, c] -> [n, h, w, c]"""
    return functools.reduce(jnp.maximum, _corners(windows)).squeeze((2, 4))


@_window_max.defjvp
def _window_max_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Remembers one byte per window: which corner won. The first of equals does, as in PyTorch."""
    a, b, c, d = _corners(primals[0])
    winner = jnp.where(jnp.maximum(a, b) >= jnp.maximum(c, d), jnp.int8(a < b), 2 + jnp.int8(c < d))
    won = checkpoint_name(winner, "winner") == jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1)
    return _window_max(*primals), jnp.where(won, tangents[0], 0).sum((2, 4))

"""Activation, convolution, max-pooling and batch statistics in one pass over cache-sized groups of images.

On a CPU, XLA's gradients of convolution and pooling are several times slower than the matrix products
and selections used here. All of it differentiates to any order, forward or in reverse.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from fewshot_jax.nets.norm import Affine, Moments, Norm
from fewshot_jax.nets.ops import winograd

_GROUP_POSITIONS = 2500
_UNGROUPED_POSITIONS = 9000  # Up to here, a loop over groups costs more than it saves.
# Below these, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_CHANNELS = 16
_WINOGRAD_POSITIONS = 400
_LOWEST = -1e9


class Deferred(NamedTuple):
    """Maps whose normalisation and ReLU, if any, wait until the next block has them in cache."""

    maps: jax.Array  # [n, h, w, channels]
    affine: Affine | None = None

    def resolve(self) -> jax.Array:
        return self.maps if self.affine is None else jax.nn.relu(self.affine(self.maps))


@functools.partial(jax.jit, static_argnames=("measure", "dtype", "window"))
def conv_pool(
    inputs: Deferred,
    kernel: jax.Array,
    mask: jax.Array | None,
    measure: bool,
    dtype: DTypeLike | None,
    window: int = 2,
) -> tuple[jax.Array, Moments | None]:
    """Convolves [n, h, w, in] with [3, 3, in, out] and max-pools to [n, h // window, w // window, out].

    With `measure`, also returns the moments before pooling, over what `mask` keeps: examples [n], or places
    [n, h, w]. Other places count as zeros to the convolution, and never win a window.
    `dtype` is the precision of the products' operands; sums keep the kernel's.
    """
    count, height, width, channels = inputs.maps.shape
    # Winograd's transforms magnify rounding about tenfold, which 16 bits cannot afford.
    use_winograd = (
        dtype is None and channels >= _WINOGRAD_CHANNELS and count * height * width >= _WINOGRAD_POSITIONS
    )
    # A first layer's patches are narrower than its output, and their moments don't depend on weights.
    measure_patches = not use_winograd and 9 * channels <= kernel.shape[-1]
    weights = winograd.transform_kernel(kernel) if use_winograd else kernel.reshape(9 * channels, -1)
    # Pooling drops the rows and columns that fill no window, which only the statistics need.
    needed = (height, width) if measure else (height - height % window, width - width % window)
    by_place = mask is not None and mask.ndim > 1

    def process(group: tuple[jax.Array, jax.Array | None]) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        images, kept = Deferred(group[0], inputs.affine).resolve(), group[1]
        if kept is not None:
            kept = kept[..., None] if by_place else kept[:, None, None, None]
            images = jnp.where(kept, images, 0)  # A zero image adds nothing to a sum.
        if use_winograd:
            maps = winograd.convolve(images, weights, needed)
        else:
            patches = _patches(images, needed)
            operands = (patches, weights) if dtype is None else (patches.astype(dtype), weights.astype(dtype))
            maps = jnp.dot(*operands, preferred_element_type=kernel.dtype).reshape(len(images), *needed, -1)
        inside: Any = np.outer(np.arange(maps.shape[1]) < height, np.arange(maps.shape[2]) < width)[..., None]
        if by_place:
            inside = jnp.zeros((*maps.shape[:3], 1), bool).at[:, :height, :width].set(kept)
        pooled = _max_pool(jnp.where(inside, maps, _LOWEST) if by_place else maps, window)
        pooled = pooled[:, : height // window, : width // window]
        if not measure:
            return pooled, ()
        if measure_patches:
            patches = patches * inside.reshape(-1, 1) if by_place else patches
            return pooled, (patches.sum(0), patches.T @ patches)
        maps = checkpoint_name(maps * inside.astype(maps.dtype), "maps")
        return pooled, (maps.sum((0, 1, 2)), (maps * maps).sum((0, 1, 2)))

    size = _group_size(count, height * width)
    kept = jnp.ones(count, bool) if measure and mask is None and count % size else mask
    if size == count:
        pooled, sums = process((inputs.maps, kept))
    else:
        groups = jax.tree.map(lambda whole: _split(whole, size), (inputs.maps, kept))
        # Patches and tiles are quicker to make again than to fetch from main memory.
        policy = jax.checkpoint_policies.save_only_these_names("maps", "winner")
        pooled, sums = jax.lax.map(jax.checkpoint(process, policy=policy, prevent_cse=False), groups)
        pooled = einops.rearrange(pooled, "groups n h w c -> (groups n) h w c")[:count]
        sums = tuple(total.sum(0) for total in sums)
    if not measure:
        return pooled, None

    positions = (1 if by_place else height * width) * (count if mask is None else mask.sum())
    mean, square = (total / positions for total in sums)
    if measure_patches:
        covariance = square - jnp.outer(mean, mean)
        mean, variance = mean @ weights, jnp.sum(weights * (covariance @ weights), axis=0)
    else:
        variance = square - jnp.square(mean)
    return pooled, Moments(mean, jnp.maximum(variance, 0))


def _group_size(count: int, positions: int) -> int:
    """Nearly as many images as fit in cache, leaving the fewest gaps in the last group."""
    if count * positions <= _UNGROUPED_POSITIONS:
        return count
    largest = max(1, _GROUP_POSITIONS // positions)
    return min(range(largest, largest // 2, -1), key=lambda size: -count % size)


def _split(whole: jax.Array, size: int) -> jax.Array:
    """[n, ...] -> [groups, size, ...], filled up with zeros."""
    filled = jnp.pad(whole, [(0, -len(whole) % size)] + [(0, 0)] * (whole.ndim - 1))
    return filled.reshape(-1, size, *whole.shape[1:])


def _patches(images: jax.Array, extent: tuple[int, int]) -> jax.Array:
    """[n, h, w, c] -> [n * extent[0] * extent[1], 9 * c]"""
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = [padded[:, i : i + extent[0], j : j + extent[1]] for i in range(3) for j in range(3)]
    return jnp.concatenate(shifts, axis=-1).reshape(-1, 9 * images.shape[-1])


def _max_pool(maps: jax.Array, window: int) -> jax.Array:
    count, height, width, channels = maps.shape
    whole = maps[:, : height - height % window, : width - width % window]
    return _window_max(whole.reshape(count, height // window, window, width // window, window, channels))


def _entries(windows: jax.Array) -> list[jax.Array]:
    side = range(windows.shape[2])
    return [windows[:, :, i : i + 1, :, j : j + 1] for i in side for j in side]


@jax.custom_jvp
def _window_max(windows: jax.Array) -> jax.Array:
    """[n, h, window, w, window, c] -> [n, h, w, c]"""
    return functools.reduce(jnp.maximum, _entries(windows)).squeeze((2, 4))


@_window_max.defjvp
def _window_max_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Remembers one byte per window: which entry won. The first of equals does, as in PyTorch."""
    side, entries = primals[0].shape[2], _entries(primals[0])
    winner = checkpoint_name(_knockout(entries, 0)[1], "winner")
    won = winner == jnp.arange(len(entries), dtype=jnp.int8).reshape(side, 1, side, 1)
    return _window_max(*primals), jnp.where(won, tangents[0], 0).sum((2, 4))


def _knockout(entries: list[jax.Array], first: int) -> tuple[jax.Array, jax.Array]:
    """The largest entry, and its number counted from `first`."""
    if not (half := len(entries) // 2):
        return entries[0], jnp.int8(first)
    (a, which_a), (b, which_b) = _knockout(entries[:half], first), _knockout(entries[half:], first + half)
    return jnp.maximum(a, b), jnp.where(a >= b, which_a, which_b)


def pooled_first(
    pool: Callable[[jax.Array], tuple[jax.Array, Moments | None]], kernel: jax.Array, norm: Norm
) -> Deferred:
    """Normalises what `pool(kernel)` gives, which is a fraction of the values.

    A negative scale would turn the largest value into the smallest, so such a filter is negated while it is
    pooled.
    """
    sign = jnp.where(norm.scale < 0, -1, 1).astype(kernel.dtype)
    pooled, moments = pool(kernel * sign)
    gain, offset = norm(None if moments is None else moments._replace(mean=moments.mean * sign))
    return Deferred(pooled, Affine(gain * sign, offset))

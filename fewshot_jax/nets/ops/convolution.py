"""Convolution by whichever route is quickest for its shapes."""

import einops
import jax
import jax.numpy as jnp

from fewshot_jax.nets.ops import winograd

_FEWEST_CHANNELS = 16  # Below this, Winograd's transforms cost more than they save.
_POSITIONS_PER_CHANNEL = 3  # And below this, transforming the kernel does.


def convolve(maps: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """[n, h, w, in], [size, size, in, out] -> [n, h / stride, w / stride, out], padded as PyTorch pads.

    On a CPU, small kernels become matrix products, whose derivatives XLA runs far faster.
    """
    (count, height, width, channels), size = maps.shape, len(kernel)
    margins = [(size // 2, size // 2)] * 2
    if size > 3 or jax.default_backend() != "cpu" or jax.export.is_symbolic_dim(count):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(maps, kernel, (stride, stride), margins, dimension_numbers=layout)
    if (size, stride) == (
        3,
        1,
    ) and _FEWEST_CHANNELS <= channels <= count * height * width / _POSITIONS_PER_CHANNEL:
        return winograd.convolve(maps, winograd.transform_kernel(kernel), (height, width))[:, :height, :width]
    return jnp.concatenate(windows(maps, size, stride), axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def max_pool(maps: jax.Array) -> jax.Array:
    """Halves the height and the width, dropping an odd last row or column."""
    _, height, width, _ = maps.shape
    whole = maps[:, : height - height % 2, : width - width % 2]
    return einops.reduce(whole, "n (h 2) (w 2) d -> n h w d", "max")


def windows(maps: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """The first entry of every zero-padded window, then the second, and so on."""
    _, height, width, _ = maps.shape
    padded = jnp.pad(maps, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    return [
        padded[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)
    ]

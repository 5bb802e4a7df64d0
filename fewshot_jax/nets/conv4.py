"""conv4 (Vinyals et al., 2016): four blocks of 3x3 convolution, batch norm, ReLU and max-pooling."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.conv_pool import conv_pool
from fewshot_jax.nets.norm import Norm, channel_moments

SMALLEST_IMAGE = 16


class ConvBlock(nn.Module):
    """One block. The plain and the tuned path share their parameters and compute the same function."""

    filters: int
    tuned: bool
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, images: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        # No bias: normalisation would subtract it again.
        shape = (3, 3, images.shape[-1], self.filters)
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), shape)
        norm = Norm(self.filters, name="norm")
        if self.tuned and not self.is_initializing():
            return self._tuned(images, mask, kernel, norm)
        return self._plain(images, mask, kernel, norm)

    def _plain(self, images: jax.Array, mask: jax.Array | None, kernel: jax.Array, norm: Norm) -> jax.Array:
        dtype = self.dtype or kernel.dtype
        maps = jax.lax.conv_general_dilated(
            images.astype(dtype), kernel.astype(dtype), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        ).astype(kernel.dtype)
        maps = norm(maps, channel_moments(maps, mask) if norm.measures else None)
        return nn.max_pool(nn.relu(maps), (2, 2), strides=(2, 2))

    def _tuned(self, images: jax.Array, mask: jax.Array | None, kernel: jax.Array, norm: Norm) -> jax.Array:
        # Pooling first leaves a quarter of the values to normalise. A negative scale would turn the
        # largest value into the smallest, so such a filter is negated while it is pooled.
        sign = jnp.where(norm.scale < 0, -1, 1).astype(kernel.dtype)
        pooled, moments = conv_pool(images.astype(kernel.dtype), kernel * sign, mask, norm.measures, self.dtype)
        if moments is not None:
            moments = moments._replace(mean=moments.mean * sign)
        return nn.relu(norm(pooled * sign, moments))


class ConvBlocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int
    tuned: bool
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, images: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        for number in self.numbers:
            images = ConvBlock(self.filters, self.tuned, self.dtype, name=f"block{number}")(images, mask)
        return images


def conv4(filters: int = 64, *, tuned: bool | None = None, dtype: DTypeLike | None = None) -> Backbone:
    """conv4 as the components `early` (blocks 1-3) and `penult` (block 4).

    Args:
        filters: Channels of every block.
        tuned: Whether to take the path tuned for CPUs. By default CPUs do, and accelerators use
            their vendor's convolutions.
        dtype: A lower precision for the convolutions' operands, such as `jnp.bfloat16`.
    """
    if tuned is None:
        tuned = jax.default_backend() == "cpu"
    return Backbone.of(
        early=ConvBlocks((1, 2, 3), filters, tuned, dtype), penult=ConvBlocks((4,), filters, tuned, dtype)
    )

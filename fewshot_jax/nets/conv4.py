"""conv4 (Vinyals et al., 2016): four blocks of 3x3 convolution, batch norm, ReLU and max-pooling."""

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.norm import Norm, channel_moments
from fewshot_jax.nets.ops import conv_pool, conv_pool_gpu
from fewshot_jax.nets.ops.conv_pool import Deferred
from fewshot_jax.nets.ops.convolution import convolve


class PlainBlock(nn.Module):
    """The textbook block: the reference for the tuned one, and the default on a TPU."""

    filters: int
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, inputs: Deferred, mask: jax.Array | None) -> Deferred:
        # No bias: normalisation would subtract it again.
        shape = (3, 3, inputs.maps.shape[-1], self.filters)
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), shape)
        return self.run(inputs, mask, kernel, Norm(self.filters, name="norm"))

    def run(self, inputs: Deferred, mask: jax.Array | None, kernel: jax.Array, norm: Norm) -> Deferred:
        images, weights = (array.astype(self.dtype or kernel.dtype) for array in (inputs.resolve(), kernel))
        maps = jax.lax.conv_general_dilated(
            images, weights, window_strides=(1, 1), padding="SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ).astype(kernel.dtype)
        normalise = norm(channel_moments(maps, mask) if norm.measures else None)
        return Deferred(nn.max_pool(nn.relu(normalise(maps)), window_shape=(2, 2), strides=(2, 2)))


class TunedBlock(PlainBlock):
    """The same parameters and the same function, computed for speed on a CPU or a GPU."""

    def run(self, inputs: Deferred, mask: jax.Array | None, kernel: jax.Array, norm: Norm) -> Deferred:
        # The plain block is quicker to trace, and can be exported for any number of images.
        if self.is_initializing() or jax.export.is_symbolic_dim(inputs.maps.shape[0]):
            return super().run(inputs, mask, kernel, norm)
        tuned = conv_pool_gpu if jax.default_backend() == "gpu" else conv_pool
        return conv_pool.pooled_first(
            lambda signed: tuned.conv_pool(inputs, signed, mask, norm.measures, self.dtype), kernel, norm
        )


class UnpooledBlock(PlainBlock):
    def run(self, inputs: Deferred, mask: jax.Array | None, kernel: jax.Array, norm: Norm) -> Deferred:
        maps = convolve(inputs.resolve(), kernel)
        return Deferred(maps, norm(channel_moments(maps, mask) if norm.measures else None))


class ConvBlocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int
    tuned: bool
    dtype: DTypeLike | None
    pools: int = 4

    @nn.compact
    def __call__(self, images: jax.Array, mask: jax.Array | None) -> jax.Array:
        pooled, maps = TunedBlock if self.tuned else PlainBlock, Deferred(images)
        for number in self.numbers:
            block = pooled if number <= self.pools else UnpooledBlock
            maps = block(self.filters, self.dtype, name=f"block{number}")(maps, mask)
        return maps.resolve()


def conv4(
    filters: int = 64, *, tuned: bool | None = None, dtype: DTypeLike | None = None, pools: int = 4
) -> Backbone:
    """conv4 as the components `early` (blocks 1-3) and `penult` (block 4).

    Args:
        filters: Channels of every block.
        tuned: Whether to take the tuned path, and not the textbook one. By default CPUs and GPUs do.
        dtype: A lower precision for the convolutions' operands, such as `jnp.bfloat16`.
        pools: How many blocks, from the first, halve their maps. The others keep full precision.
    """
    if tuned is None:
        tuned = jax.default_backend() in ("cpu", "gpu")
    return Backbone.of(
        early=ConvBlocks((1, 2, 3), filters, tuned, dtype, pools),
        penult=ConvBlocks((4,), filters, tuned, dtype, pools),
    )

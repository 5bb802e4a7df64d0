"""A small convolutional network for signals."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.norm import Norm, channel_moments

_WIDTH = 5
_BLOCKS = 4
_SHORTEST = 8  # A signal is pooled no further than this.


class Block(nn.Module):
    filters: int

    @nn.compact
    def __call__(self, signals: jax.Array, mask: jax.Array | None) -> jax.Array:
        _, length, channels = signals.shape
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (_WIDTH, channels, self.filters))
        # As one matrix product, whose derivatives XLA runs far faster on a CPU than a convolution's.
        padded = jnp.pad(signals, ((0, 0), (_WIDTH // 2, _WIDTH // 2), (0, 0)))
        windows = jnp.concatenate([padded[:, at : at + length] for at in range(_WIDTH)], axis=-1)
        maps, norm = windows @ kernel.reshape(-1, self.filters), Norm(self.filters, name="norm")
        maps = nn.relu(norm(channel_moments(maps[:, None], mask) if norm.measures else None)(maps))
        stride = min(4, max(1, length // _SHORTEST))
        # The gradient of `max` divides by a count of equal values, which fused arithmetic can make zero.
        return functools.reduce(
            jnp.maximum, (maps[:, at : length // stride * stride : stride] for at in range(stride))
        )


class Blocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int

    @nn.compact
    def __call__(self, signals: jax.Array, mask: jax.Array | None) -> jax.Array:
        signals = signals.reshape(*signals.shape[:2], -1)
        for number in self.numbers:
            signals = Block(self.filters, name=f"block{number}")(signals, mask)
        return signals.mean(axis=1) if _BLOCKS in self.numbers else signals


def conv1d(filters: int = 32) -> Backbone:
    """Four blocks of convolution, batch norm, ReLU and max-pooling, and then the mean over time.

    It maps [n, length] or [n, length, channels] to [n, filters]. `early` is blocks 1-3, and `penult` block 4.
    """
    return Backbone.of(early=Blocks((1, 2, 3), filters), penult=Blocks((_BLOCKS,), filters))

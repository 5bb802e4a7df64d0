"""MetaAudio's convolutional network (Heggan et al., 2022), for spectrograms of any length."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.norm import Moments, Norm
from fewshot_jax.nets.ops.convolution import convolve
from fewshot_jax.nets.sequences import largest, present

_BLOCKS, _POOL = 4, 3
_CENTRE, _SPREAD = 8, 3  # Roughly, of a stored spectrogram's values.
_LEAST = 1e-12  # Keeps a step whose outputs are all 0 apart from padding.


class Block(nn.Module):
    filters: int

    @nn.compact
    def __call__(self, maps: jax.Array, kept: jax.Array, mask: jax.Array | None) -> jax.Array:
        """[n, time, bands, channels], which is 0 where `kept` [n, time] is not -> a third of each side."""
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (3, 3, maps.shape[-1], self.filters))
        maps, norm, measured = convolve(maps, kernel), Norm(self.filters, name="norm"), None
        if norm.measures:
            weights = (kept if mask is None else kept & mask[:, None])[..., None, None].astype(maps.dtype)
            weights /= jnp.maximum(weights.sum(), 1) * maps.shape[2]
            centre = (maps * weights).sum(axis=(0, 1, 2))
            measured = Moments(centre, (jnp.square(maps - centre) * weights).sum(axis=(0, 1, 2)))
        maps = jnp.where(kept[..., None, None], jnp.maximum(norm(measured)(maps), _LEAST), 0)
        return _pooled(_pooled(maps, 1), 2)


class Blocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array | None) -> jax.Array:
        kept = present(maps.reshape(*maps.shape[:2], -1))
        if 1 in self.numbers:
            maps = jnp.where(kept[..., None], (maps - _CENTRE) / _SPREAD, 0)[..., None]
        for number in self.numbers:
            maps = Block(self.filters, name=f"block{number}")(maps, kept, mask)
            kept = _pooled(kept, 1)
        if _BLOCKS not in self.numbers:
            return maps
        places = maps.reshape(maps.shape[0], -1, self.filters)
        return largest(places, present(places))


def audio_conv4(filters: int = 64) -> Backbone:
    """Four blocks of convolution, batch norm, ReLU and 3x3 max-pooling, and then the maximum over the rest.

    It maps [n, frames, bands] to [n, filters]. `early` is blocks 1-3, and `penult` block 4.
    """
    return Backbone.of(early=Blocks((1, 2, 3), filters), penult=Blocks((_BLOCKS,), filters))


def _pooled(maps: jax.Array, axis: int) -> jax.Array:
    padded = jnp.pad(maps, [(0, -side % _POOL * (at == axis)) for at, side in enumerate(maps.shape)])
    grouped = padded.reshape(*maps.shape[:axis], -1, _POOL, *maps.shape[axis + 1 :])
    return functools.reduce(jnp.maximum, jnp.unstack(grouped, axis=axis + 1))

"""MetaAudio's convolutional network (Heggan et al., 2022), for spectrograms of any length."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.norm import Norm, channel_moments
from fewshot_jax.nets.ops.conv_pool import Deferred, conv_pool, pooled_first
from fewshot_jax.nets.ops.convolution import convolve
from fewshot_jax.nets.sequences import largest, present

_BLOCKS, _POOL = 4, 3
_CENTRE, _SPREAD = 8, 3  # Roughly, of a stored spectrogram's values.
_LEAST = 1e-12  # Keeps a step whose outputs are all 0 apart from padding.


class Block(nn.Module):
    filters: int
    tuned: bool

    @nn.compact
    def __call__(self, maps: jax.Array, kept: jax.Array, mask: jax.Array | None) -> jax.Array:
        """[n, time, bands, channels], which is 0 where `kept` [n, time] is not -> a third of each side."""
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), (3, 3, maps.shape[-1], self.filters))
        norm, counted = Norm(self.filters, name="norm"), kept if mask is None else kept & mask[:, None]
        places = _filled(jnp.broadcast_to(counted[..., None], maps.shape[:3]), 1, 2)
        is_tuned = self.tuned and not (self.is_initializing() or jax.export.is_symbolic_dim(maps.shape[0]))
        pooled = (_tuned if is_tuned else _plain)(_filled(maps, 1, 2), places, kernel, norm)
        return jnp.where(_pooled(counted, 1)[..., None, None], jnp.maximum(pooled, _LEAST), 0)


def _plain(maps: jax.Array, places: jax.Array, kernel: jax.Array, norm: Norm) -> jax.Array:
    maps = convolve(maps, kernel)
    normalise = norm(channel_moments(maps, places) if norm.measures else None)
    return _pooled(_pooled(jnp.where(places[..., None], normalise(maps), 0), 1), 2)


def _tuned(maps: jax.Array, places: jax.Array, kernel: jax.Array, norm: Norm) -> jax.Array:
    """The same above 0, computed for speed on a CPU."""
    return pooled_first(
        lambda signed: conv_pool(Deferred(maps), signed, places, norm.measures, None, _POOL), kernel, norm
    ).resolve()


class Blocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int
    tuned: bool

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array | None) -> jax.Array:
        kept = present(maps.reshape(*maps.shape[:2], -1))
        if 1 in self.numbers:
            maps = jnp.where(kept[..., None], (maps - _CENTRE) / _SPREAD, 0)[..., None]
        for number in self.numbers:
            maps = Block(self.filters, self.tuned, name=f"block{number}")(maps, kept, mask)
            kept = _pooled(kept, 1)
        if _BLOCKS not in self.numbers:
            return maps
        places = maps.reshape(maps.shape[0], -1, self.filters)
        return largest(places, present(places))


def audio_conv4(filters: int = 64, *, tuned: bool | None = None) -> Backbone:
    """Four blocks of convolution, batch norm, ReLU and 3x3 max-pooling, and then the maximum over the rest.

    It maps [n, frames, bands] to [n, filters]. `early` is blocks 1-3, and `penult` block 4. By default only a
    CPU takes the `tuned` path.
    """
    tuned = jax.default_backend() == "cpu" if tuned is None else tuned
    return Backbone.of(early=Blocks((1, 2, 3), filters, tuned), penult=Blocks((_BLOCKS,), filters, tuned))


def _filled(maps: jax.Array, *axes: int) -> jax.Array:
    """With zeros to fill the last window along these axes."""
    return jnp.pad(maps, [(0, -side % _POOL if at in axes else 0) for at, side in enumerate(maps.shape)])


def _pooled(maps: jax.Array, axis: int) -> jax.Array:
    grouped = _filled(maps, axis).reshape(*maps.shape[:axis], -1, _POOL, *maps.shape[axis + 1 :])
    return functools.reduce(jnp.maximum, jnp.unstack(grouped, axis=axis + 1))
